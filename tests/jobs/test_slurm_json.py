import json

import pytest

from jobs import gres
from jobs.errors import SlurmError
from jobs.record import Report
from tests.jobs.samples import DATA, T, accounted, number, parse, queued


def one(job):
    [run] = parse(json.dumps({"jobs": [job], "last_update": number(T + 600)}))
    return run


def test_the_controller_of_22_05_is_read():
    runs = {run.display_id: run for run in parse((DATA / "queue.json").read_bytes())}
    assert [runs[name].job_id for name in ("6_5", "6_7", "9+1", "40_[1-9%1]")] == ["7", "6", "10", "40"]
    assert (runs["28"].exit_code, runs["19"].exit_code) == ("3:0", "0:15")
    assert (runs["37"].end, runs["37"].seen_at) == (None, 1798189415)  # not its time limit
    assert (runs["41"].start, runs["42"].start, runs["42"].end) == (None, None, 1798189414)


def test_accounting_gives_the_same_runs_as_json_and_as_text():
    def facts(name):
        return {
            (run.display_id, run.user, run.state, run.submit, run.start, run.end, run.nodes, run.alloc_tres)
            for run in parse((DATA / name).read_bytes())
        }

    assert len(facts("accounting.json")) == 10
    assert facts("accounting.json") <= facts("sacct-D.psv")


def test_a_newer_controller_is_read():
    run = one(queued())
    assert (run.display_id, run.state, run.start, run.end, run.seen_at) == ("6_5", "RUNNING", T, None, T + 600)
    assert gres.gpus(run.alloc_tres, run.gres_detail) == {"h100": 2}


def test_newer_accounting_is_read():
    run = one(accounted())
    assert (run.state, run.exit_code, run.alloc_tres) == ("FAILED", "3:0", "cpu=8,mem=4096M")
    assert (run.cpu_seconds, run.peak_memory, run.requested_memory) == (90, 1900, 4 << 30)


@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        (dict(tres_per_job="gres/gpu:4"), {"": 4}),
        (dict(tres_per_node="gres:gpu:h100:2"), {"h100": 4}),
        (dict(tres_per_node="gres/gpu"), {"": 2}),
        (dict(tres_per_task="cpu=2,gres/gpu=2", tasks=number(3)), {"": 6}),
    ],
)
def test_a_waiting_job_shows_its_gpus_where_the_site_records_no_gpu_tres(asked, gpus):
    run = one(queued(job_state=["PENDING"], **asked))
    assert (run.start, gres.gpus(run.req_tres, "")) == (None, gpus)


@pytest.mark.parametrize(("state", "seconds"), [("SUSPENDED", 500), ("RUNNING", 200)])
def test_suspension_is_worked_out_from_the_controllers_times(state, seconds):
    run = one(queued(job_state=[state], suspend_time=number(T + 300), pre_sus_time=number(100)))
    assert run.suspended_seconds == seconds


def test_waiting_tasks_may_come_as_a_bit_mask():
    assert one(accounted(array={"job_id": 7, "task": "0x2E"})).display_id == "7_[1-3,5]"


def test_a_bad_record_or_name_spoils_no_other():
    report = Report()
    text = json.dumps({"jobs": [queued(name="a\0\ud800@"), {"job_id": 9}, None]}).encode().replace(b"@", b"\x81")
    assert [run.name for run in parse(b"sacct: a warning\n" + text, report=report)] == ["a" + "\ufffd" * 3]
    assert report.bad == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ((DATA / "rest-err-db-badtoken.json").read_text(), "authentication"),
        ('{"nodes": []}', "no list of jobs"),
        ('{"jobs": [{"job_id": 1', "cut short"),
    ],
)
def test_a_reply_without_jobs_is_refused_with_the_cause(text, cause):
    with pytest.raises(SlurmError, match=cause):
        parse(text)
