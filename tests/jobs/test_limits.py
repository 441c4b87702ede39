"""Impossible records, and input beyond the stated limits."""

import gzip
import io
import json
import time
from datetime import UTC

import pytest

from jobs import files, hostlist
from jobs.errors import SlurmError
from jobs.record import Report
from tests.jobs.samples import T, accounted, parse, sacct

RUNNING = dict(State="RUNNING", End="Unknown")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (dict(End="2099-01-01T00:00:00"), "end time, 2099-01-01, is in the future"),
        (dict(End="9999-01-01T00:00:00", ElapsedRaw=60), "the year 9999"),
        (dict(End=9_000_000_000), "in the future"),
        (dict(Start="1999-01-01T00:00:00"), "before Slurm existed"),
        (dict(Start="1900-01-01T00:00:00"), "the year 1900"),
        (dict(End="2026-02-01T00:00:00"), "ends before it starts"),
        (RUNNING | dict(ElapsedRaw=2**32 - 1), "elapsed time of 4294967295 s is impossible"),
        (RUNNING | dict(ElapsedRaw=15 * 365 * 86_400), "in the future"),
        (dict(Suspended=2**32 - 1), "suspended time"),
        (dict(AllocTRES="gres/gpu=999999999K"), "count of GPUs"),
        (dict(AllocTRES="gres/gpu=99999999999"), "count of GPUs"),
        (dict(AllocTRES="gres/gpu=-1"), "count of GPUs"),
        (dict(AllocTRES=f"gres/gpu:{'x' * 4000}=1"), "GRES type has 4000 characters"),
        (dict(User="x" * 4000), "user has 4000 characters"),
        (dict(Account="x" * 4000), "account has 4000 characters"),
        (dict(NodeList="x" * 4000), "limit of 255 characters"),
        (dict(NodeList="g[1-99999]"), "too many hosts"),
        (dict(NodeList="g1," * 70_000), "the limit is 200,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_row_is_refused_with_the_cause(cells, cause):
    report = Report()
    assert parse(sacct(cells), report=report) == []
    assert cause in report.rejections[0].reason


@pytest.mark.parametrize("end", [4_070_908_800, 10**15])
def test_a_far_future_end_is_refused_in_json_too(end):
    report = Report()
    assert parse(json.dumps({"jobs": [accounted(end=end)]}), report=report) == []
    assert "in the future" in report.rejections[0].reason


def test_a_wrong_zone_and_a_slow_clock_are_allowed_for():
    end = int(time.time()) + 27 * 3600
    assert parse(sacct(dict(End=end)))[0].end == end


def test_a_long_job_name_does_not_make_a_job_free():
    [run] = parse(sacct(dict(JobName="x" * 100_000)))
    assert (len(run.name), run.end) == (1024, T + 7200)


def test_a_list_of_thousands_of_patterns_is_expanded():
    assert len(hostlist.expand(",".join(f"r{rack}c{rack % 7}n[1-2]" for rack in range(3000)))) == 6000


def test_compression_may_be_nested_three_deep_and_no_more():
    content = sacct().encode()
    for _ in range(3):
        content = gzip.compress(content)
        assert parse(content) == parse(sacct())
    with pytest.raises(SlurmError, match="compressed more than 3 times"):
        parse(gzip.compress(content))


class Endless(io.RawIOBase):
    def __init__(self, start):
        self.start, self.count = start.encode(), 0

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = self.start[self.count : self.count + len(buffer)].ljust(len(buffer), b"a")
        self.count += len(buffer)
        return len(buffer)


@pytest.mark.parametrize(
    ("start", "cause"),
    [("", "Line 1 is longer"), (sacct(), "Line 3 is longer"), ('{"jobs": "', "JSON is longer")],
    ids=["first line", "later line", "JSON"],
)
def test_endless_input_is_refused_at_the_limit(start, cause, monkeypatch):
    monkeypatch.setattr(files, "MAX_JSON_CHARACTERS", 3_000_000)
    source = Endless(start)
    with pytest.raises(SlurmError, match=cause):
        list(files.read(io.BufferedReader(source), UTC, Report()))
    assert source.count < 5_000_000


def test_json_on_one_line_may_be_longer_than_a_line_of_text():
    assert len(parse(json.dumps({"padding": "x" * 3_000_000, "jobs": [accounted()]}))) == 1
