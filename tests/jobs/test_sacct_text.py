import contextlib
import csv
import gzip
import io
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs import hostlist
from jobs.errors import SlurmError
from jobs.record import Report
from tests.jobs.samples import DATA, ROW, T, parse, sacct

TWO = [{}, dict(JobID="8", JobIDRaw="8", JobName="other")]
CLEAN = sacct(*TWO)


def as_csv(rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows([ROW, *((ROW | row).values() for row in rows)])
    return out.getvalue()


def test_a_row_gives_its_run():
    [run] = parse(sacct(dict(Suspended="00:10:00", TotalCPU="1-01:00:00.5", State="CANCELLED by 0")))
    assert (run.job_id, run.display_id, run.state, run.name) == ("7", "6_5", "CANCELLED", "träna")
    assert (run.submit, run.start, run.end, run.seen_at) == (T - 50, T, T + 7200, T + 7200)
    assert (run.suspended_seconds, run.cpu_seconds, run.cpus, run.requested_memory) == (600, 90_000.5, 8, 4 << 30)


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "GPU jobs by user, account and state\n$ sacct --format=JobID,User,State -P\n\n" + CLEAN,
    "pasted": f"```\n{CLEAN}```\n",
    "raw id as a decimal": CLEAN.replace("|7|", "|7.0|"),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "trailing bar": CLEAN.replace("\n", "|\n"),
    "padding": CLEAN.replace("|", " | "),
    "capitals": CLEAN.replace("JobIDRaw", "JOBIDRAW").replace("AllocTRES", "alloctres").replace("COMPL", "compl"),
    "reversed": "\n".join("|".join(line.split("|")[::-1]) for line in CLEAN.splitlines()),
    "joined files": sacct(TWO[0]) + sacct(TWO[1], delimiter=";"),
    "space in times": CLEAN.replace("01T", "01 "),
    **{f"delimiter {one!r}": sacct(*TWO, delimiter=one) for one in ("\t", ";", ",", "|#", "^|^")},
    "csv": as_csv(TWO),
    "quoted csv": as_csv(TWO, delimiter=";", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_reads_the_same(way):
    report = Report()
    assert parse(SAVED[way], report=report) == parse(CLEAN)
    assert not report.bad


@pytest.mark.parametrize("start", [T, "2026-03-01T13:00:00+01:00", "2026-03-01T12:00:00Z", "01.03.2026 12:00:00"])
def test_times_may_be_written_in_other_ways(start):
    assert parse(sacct(dict(Start=start)))[0].start == T


@pytest.mark.parametrize("name", ["a|b", "one\ntwo", '"quoted"', "x|1|y", "a,b;c"])
@pytest.mark.parametrize("layout", ["last", "middle", "trailing bar", "csv"])
def test_a_name_may_hold_the_delimiter_or_a_line_break(name, layout):
    rows = [dict(JobName=name), TWO[1]]
    text = {
        "last": sacct(*rows),
        "middle": sacct(*(row | dict(ExitCode="0:0") for row in rows)),
        "trailing bar": sacct(*(row | {"": ""} for row in rows)),
        "csv": as_csv(rows),
    }[layout]
    assert [(run.name, run.user) for run in parse(text)] == [(name, "ana"), ("other", "ana")]


@pytest.mark.parametrize("column", ["User", "Start", "End", "AllocTRES"])
def test_a_missing_column_is_named_with_the_command(column):
    with pytest.raises(SlurmError, match=f"no {column} column.*`sacct --allusers"):
        parse(sacct({column: None}))


def test_an_array_task_is_not_guessed_at_without_its_raw_id():
    report = Report()
    runs = parse(sacct(dict(JobIDRaw=None), dict(JobID="8", JobIDRaw=None)), report=report)
    assert [run.job_id for run in runs] == ["8"]
    assert "JobIDRaw" in report.failure


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (CLEAN.split("\n", 1)[1], "header"),
        ("JobID    JobName  Partition    State\n-------- -------\n", "for the screen"),
        (b"PK\x03\x04", "workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "damaged"),
    ],
)
def test_what_is_no_sacct_text_is_refused_with_the_cause(text, cause):
    with pytest.raises(SlurmError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    "fault",
    [
        dict(Start="03/01/2026 12:00"), dict(End="2026-02-01T00:00:00"), dict(End="Unknown"), dict(JobIDRaw="x"),
        dict(NodeList="g[01"), dict(AllocTRES="lots"), dict(Start=None, End=None),
    ],
)  # fmt: skip
def test_a_bad_row_is_reported_by_line_and_its_neighbours_are_kept(fault):
    report = Report()
    runs = parse(sacct({}, fault, TWO[1]), report=report)
    assert (runs, report.bad) == (parse(CLEAN), 1)
    assert report.faults[0].startswith("line 3: ")


def test_steps_give_peak_memory_and_are_not_jobs():
    steps = [
        dict(JobID=f"6_5.{step}", JobIDRaw=f"7.{step}", MaxRSS=rss) for step, rss in [("batch", "2K"), (0, "1.5M")]
    ]
    assert [run.peak_memory for run in parse(sacct(dict(MaxRSS=""), *steps))] == [3 << 19]


def test_an_unfinished_run_is_seen_when_the_file_says():
    running = dict(State="RUNNING", End="Unknown")
    assert parse(sacct(running | dict(Elapsed="10:00", Suspended="00:01:00")))[0].seen_at == T + 660
    assert {run.seen_at for run in parse(sacct(running, TWO[1]))} == {T + 7200}


@pytest.mark.parametrize("state", ["PENDING", "CANCELLED by 5"])
def test_a_job_that_never_ran_has_no_start(state):
    [run] = parse(sacct(dict(State=state, NodeList="None assigned", AllocTRES="", Start=ROW["End"])))
    assert (run.start, run.nodes, run.end) == (None, "", None if state == "PENDING" else T + 7200)


@pytest.mark.parametrize(("end", "elapsed"), [("02:40:00", 600), ("02:40:00", 4200), ("02:10:00", 2400)])
def test_the_hour_when_clocks_go_back_is_told_by_the_elapsed_time(end, elapsed):
    day = "2026-10-25T"
    row = dict(Submit=day + "01:00:00", Start=day + "02:30:00", End=day + end, ElapsedRaw=elapsed)
    [run] = parse(sacct(row), ZoneInfo("Europe/Oslo"))
    assert (run.end - run.start, run.suspended_seconds) == (elapsed, 0)


def test_real_output_reads_whole():
    report = Report()
    runs = parse((DATA / "sacct-D.psv").read_bytes(), report=report)
    assert (len(runs), report.steps, report.bad) == (42, 46, 0)
    assert {"a|b", "line1\nline2", "=cmd|' /C calc'!A0"} <= {run.name for run in runs}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 500), st.integers(0, 20), st.text('|,\n\r"[]-.:=09x\0é ', max_size=12)), max_size=4
    )
)
def test_damaged_text_gives_sound_records_or_a_clear_refusal(edits):
    text, runs = CLEAN, []
    for at, cut, inserted in edits:
        text = text[:at] + inserted + text[at + cut :]
    with contextlib.suppress(SlurmError):
        runs = parse(text)
    for run in runs:
        assert run.job_id.isdigit() and run.seen_at and "\0" not in "".join([run.name, run.user, run.alloc_tres])
        assert run.start is None or run.start <= run.seen_at
        assert len(hostlist.expand(run.nodes)) <= hostlist.MAX_HOSTS
