import pytest

from gpustats.telemetry import selectors


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", r"missing \)"),
        ("a)(b", r"unexpected \)"),
        ("(?=a)", "invalid perl operator"),
        (r"(a)\1", "invalid escape sequence"),
        ("a{1001}", "invalid repetition size"),
        (r"\Qa", r"missing \)"),
        (r"\C", r"Prometheus has no \\C"),
    ],
)
def test_a_broken_pattern_is_refused_with_its_cause_and_nothing_on_stderr(capfd, pattern, cause):
    with pytest.raises(ValueError, match=rf"the pattern for node is broken \({cause}"):
        selectors.parse(f"node=~`{pattern}`")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("pattern", [r"\\C", r"\p{Letter}", r"\pL{1000}", r"[\p{Lu}\d]", r"\\pL", "", "é|ü"])
def test_a_pattern_that_prometheus_may_take_is_kept_as_written(pattern):
    assert selectors.parse(f"node=~`{pattern}`").matchers == (selectors.Matcher("node", "=~", pattern),)
