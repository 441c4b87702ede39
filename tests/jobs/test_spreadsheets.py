"""Dates, ids and numbers as spreadsheets save them."""

import io
from datetime import UTC, datetime

import pytest

from jobs import dates, files
from jobs.errors import SlurmError
from jobs.record import Report
from tests.jobs.samples import T, parse, sacct

MARCH_25 = T + 24 * 86_400 + 3 * 3600  # at 15:00


def row(job, start, form):
    times = dict(Submit=start - 60, Start=start, End=start + 7200)
    written = {name: datetime.fromtimestamp(at, UTC).strftime(form) for name, at in times.items()}
    return dict(JobID=job, JobIDRaw=job) | written


@pytest.mark.parametrize(
    "form",
    [
        "%d %b %Y %H:%M:%S", "%B %d, %Y %I:%M %p", "%d-%b-%y %H:%M", "%a %b %d %H:%M:%S %Y", "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S", "%-m/%-d/%Y %-I:%M:%S %p", "%m/%d/%y %H:%M", "%d-%m-%Y %H:%M", "%d.%m.%Y, %H:%M",
        "%m.%d.%Y %H:%M", "%Y-%m-%d %H:%M:%S.000 UTC", "%Y-%m-%d-%H:%M:%S", "%Y-%m-%d %H:%M:%S +0000",
    ],
)  # fmt: skip
@pytest.mark.parametrize("delimiter", ["|", ";"])
def test_the_last_row_may_decide_the_order_of_day_and_month(form, delimiter):
    runs = parse(sacct(row(1, T, form), row(2, MARCH_25, form), delimiter=delimiter))
    assert [(run.start, run.end) for run in runs] == [(T, T + 7200), (MARCH_25, MARCH_25 + 7200)]


def test_a_file_that_is_ambiguous_throughout_needs_the_order_given():
    text, report = sacct(row(1, T, "%d/%m/%Y %H:%M")), Report()
    assert parse(text, report=report) == []
    assert all(words in report.failure for words in ("Line 2", "'01/03/2026 11:59'", "--date-order"))
    [run] = files.read(io.BufferedReader(io.BytesIO(text.encode())), UTC, Report(), dates.Order.DAY_FIRST)
    assert run.start == T


def test_a_file_that_contradicts_itself_is_refused():
    text = sacct(row(1, MARCH_25, "%d/%m/%Y %H:%M"), row(2, MARCH_25, "%m/%d/%Y %H:%M"))
    with pytest.raises(SlurmError, match=r"Line 3 has '03/25/2026 14:59'.*line 2 has '25/03/2026 14:59'.*one way"):
        parse(text)


@pytest.mark.parametrize("start", ["1 Mar 12:00", "Mar 2026 12:00", "12:00:00", "1 Mar 2026", "1 Mar 2026 12:00 EST"])
def test_nothing_that_a_time_lacks_is_made_up(start):
    report = Report()
    assert parse(sacct(dict(Start=start)), report=report) == []
    assert f"{start!r} is not a time" in report.faults[0]


@pytest.mark.parametrize(
    ("shown", "raw", "job_id"),
    [
        ("101.0", "101.0", "101"), ("101,00", "101,00", "101"), ("101.0", None, "101"), ("101", "1.01E+02", "101"),
        ("1.01E+02", "101", "101"), ("1,234,567", "1,234,567", "1234567"), ("1 234", "1 234", "1234"),
        ("1.01E+02", "1.01E+02", "101"), ("1,0100E+02", None, "101"), ("101234", "1.01E+05", "101234"),
    ],
)  # fmt: skip
def test_a_job_id_may_be_written_as_a_number(shown, raw, job_id):
    [run] = parse(sacct(dict(JobID=shown, JobIDRaw=raw)))
    assert (run.job_id, run.display_id) == (job_id, job_id)


@pytest.mark.parametrize(("shown", "raw"), [("1.01E+05", "1.01E+05"), ("6_5", "1.01E+05"), ("1.234", "1.234")])
def test_a_job_id_that_cannot_be_recovered_is_reported(shown, raw):
    report = Report()
    assert parse(sacct(dict(JobID=shown, JobIDRaw=raw)), report=report) == []
    assert (report.bad, report.steps) == (1, 0)
    assert "format that column as text" in report.faults[0]


def test_a_day_number_is_refused_as_such():
    report = Report()
    assert parse(sacct(dict(Start="46082.5")), report=report) == []
    assert "day number" in report.faults[0]


def test_padding_with_nul_makes_no_other_user():
    assert parse(sacct(dict(User="ana\0\0")))[0].user == "ana"


@pytest.mark.parametrize("elapsed", ["7,200", "7.200", "7\u202f200", "7'200", "7,200.00", "7200.0"])
def test_seconds_may_have_a_thousands_mark(elapsed):
    [run] = parse(sacct(dict(End=None, ElapsedRaw=elapsed)))
    assert run.end == T + 7200


@pytest.mark.parametrize(("elapsed", "suspended"), [("7,000", 200), ("7.000", 0), ("2:00", 0)])
def test_an_elapsed_time_is_not_misread_as_a_long_suspension(elapsed, suspended):
    assert parse(sacct(dict(Elapsed=elapsed)))[0].suspended_seconds == suspended


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_letters_far_down_a_file_are_read(encoding):
    text = sacct(*[dict(JobName="plain")] * 500, dict(JobName="Größe €"))
    assert parse(text.encode(encoding))[-1].name == "Größe €"


def test_one_bad_byte_spoils_no_other_name():
    content = sacct(dict(JobName="a@"), {}).encode().replace(b"@", b"\x81")
    assert [run.name for run in parse(content)] == ["a\ufffd", "träna"]
