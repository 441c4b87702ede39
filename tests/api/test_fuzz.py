"""Seeded fuzzing of the API and of the label filter's parser."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpustats.telemetry import selectors
from tests.support.product import installed
from tests.support.services import LOCAL

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=500)
# Real values too, or nearly every request would stop at the first malformed parameter.
CONFIG = """
[dictionaries]
time = { values = ["1970-01-01", "2199-12-31", "now", "1m", "7d", "2026-03-29T02:30:00"] }
job = { values = ["101", "103", "101_1", "101+1", "99999999999999999999"] }
id = { values = [1, 2, 3, 5] }
flag = { values = ["true", "false"] }
node = { values = ["g001", "G003.example.org"] }
cluster = { values = ["dev", "prod"] }
ordering = { values = ["jobId", "-userName", "coveragePct", "-allocatedGpuHours"] }
span = { values = ["1m", "24h", "999999w"] }

[parameters]
"""
KINDS = dict(time="from to", job="job_id", id="id", flag="running underutilized dry_run", node="name node")
KINDS |= dict(cluster="cluster", ordering="ordering", span="timeRange")


def test_no_request_that_the_schema_suggests_is_a_server_error(source, tmp_path):
    names = [(name, kind) for kind, group in KINDS.items() for name in group.split()]
    lines = [f'{name} = {{ dictionary = "{kind}", probability = 0.9 }}' for name, kind in names]
    (tmp_path / "schemathesis.toml").write_text(CONFIG + "\n".join(lines))
    with installed(source, "postgres") as product:
        product.run("capture")
        with product.serving():
            command = [Path(sys.executable).with_name("schemathesis"), "run", f"{product.url}/api/schema"]
            command += ["--header", f"Authorization: Bearer {product.token}", "--checks=not_a_server_error"]
            command += ["--phases=fuzzing", "--max-examples=40", "--seed=1", "--generation-database=none"]
            command += ["--suppress-health-check=all", "--request-timeout=120", "--no-color"]
            done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=product.env)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-6000:] + done.stderr[-2000:]


def joined(parts, most):
    return st.lists(parts, max_size=most).map("".join)


PATTERN_PARTS = r"""a z 0 1 . * + ? | ( ) [ ] ^ $ - { } , \ \\ \d \b \B \A \Z \z \1 \0 \. \pL \p{Lu} \x41 \u0041 \é
(?: (?i) (?x) (?i: (?-i: (?= (?! (?<= (?> (?# (?P<n> (?P=n) (?(1) {2} {2,} {,2} {1001} [a-z] [^a] [[:alpha:]]"""
patterns = joined(st.sampled_from(PATTERN_PARTS.split()), 6)
values = st.text(max_size=8) | joined(
    st.sampled_from([*"\"'`\\\n\0\x7f,{}#\ufffd\u2028😀", r"\n", r"\xe9", r"\ud800"]), 5
)
quoted = st.builds("{0}{1}{0}".format, st.sampled_from("\"'`"), values)
labels = st.sampled_from(["cluster", "_", "A1", "by", "offset", "inf", "__name__", "a-b", "1a", "é", ""])
matchers = st.builds("{}{}{}".format, labels, st.sampled_from(["=", " != ", "=~", "!~", "=="]), quoted)
filters = st.builds(
    str.format, st.sampled_from(["{}", "{{{}}}", " {}, "]), st.lists(matchers, max_size=3).map(",".join)
)


def check(source, text):
    """Returns whether the parser takes the text. What it takes must suit Prometheus, and read back the same."""
    try:
        parsed = selectors.parse(text)
    except ValueError:
        return False
    assert selectors.parse(",".join(map(str, parsed.matchers))).matchers == parsed.matchers
    assert ask(source, parsed.select(["no_such_metric"])) == []
    return True


def ask(source, expression):
    return json.load(LOCAL.open(f"{source}/api/v1/query", urlencode({"query": expression}).encode()))["data"]["result"]


@pytest.mark.slow
def test_a_filter_is_refused_or_suits_prometheus_and_reads_back_the_same(source):
    taken = []

    @SEEDED
    @given(filters | st.text())
    @example(r'a="\u0008\u000c"')
    def fuzz(text):
        if check(source, text) and "=" in text:
            taken.append(text)

    fuzz()
    assert len(taken) >= 5


@pytest.mark.slow
def test_a_pattern_is_refused_or_suits_prometheus(source):
    outcomes = Counter()

    @settings(SEEDED, max_examples=1500)
    @given(patterns)
    def fuzz(pattern):
        outcomes[check(source, f"a=~`{pattern}`")] += 1

    fuzz()
    assert outcomes[True] >= 100 and outcomes[False] >= 100


sound_values = st.text("az09 ._-,{}=é😀", min_size=1, max_size=8)


@settings(SEEDED, max_examples=100)
@given(st.dictionaries(st.sampled_from(["cluster", "_", "A1"]), sound_values, min_size=1), st.sampled_from("\"'`"))
def test_a_sound_filter_is_taken_and_means_what_prometheus_takes_it_to_mean(source, wanted, quote):
    text = ", ".join(f"{label}={quote}{value}{quote}" for label, value in wanted.items())
    assert check(source, text)
    (series,) = ask(source, f"absent(no_such_metric{{{text}}})")
    assert {matcher.label: matcher.value for matcher in selectors.parse(text).matchers} == series["metric"] == wanted


@pytest.mark.parametrize(
    "pattern",
    [r"g\d{3}(\..*)?", r"(?i)a|b", r"[^\]+]+?\++", r"\pL[[:digit:]]\z", r"a\\z", r"(?P<n>a{1,1000})", r"[(?=]"],
)
def test_ordinary_patterns_are_taken(source, pattern):
    assert ask(source, selectors.parse(f"a=~`{pattern}`").select(["no_such_metric"])) == []


@settings(SEEDED, max_examples=200)
@given(values.filter(bool))
def test_prometheus_reads_a_value_as_the_same_text(source, value):
    (series,) = ask(source, f"absent(no_such_metric{{{selectors.Matcher('a', '=', value)}}})")
    assert series["metric"] == {"a": value}
