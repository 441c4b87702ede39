import json

import pytest

from jobs.record import MAX_REJECTIONS, Rejection, Report
from tests.jobs.samples import T, accounted, number, parse, queued, sacct


def read(job):
    [run] = parse(json.dumps({"jobs": [job], "last_update": number(T + 600)}))
    return run


def mask(tasks):
    return hex(sum(1 << task for task in tasks))


@pytest.mark.parametrize("flag", ["REQUEUED", "RESIZING"])
def test_an_earlier_run_counts_in_every_version_of_accounting(flag):
    for state in (flag, [flag], ["PENDING", flag]):
        run = read(accounted(state={"current": state}))
        assert (run.state, run.start, run.end) == (flag, T, T + 7200)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (["PENDING", "REQUEUED"], ("PENDING", None, None)),
        ("REQUEUED", ("PENDING", None, None)),
        (["RUNNING", "RESIZING"], ("RUNNING", T, None)),
        ("RESIZING", ("RUNNING", T, None)),
    ],
)
def test_the_same_flags_from_the_controller_end_nothing(state, expected):
    run = read(queued(job_state=state))
    assert (run.state, run.start, run.end) == expected


@pytest.mark.parametrize(
    ("tasks", "shown"),
    [
        (mask(range(0, 2000, 2)), "0-1998:2"),
        (mask(range(5, 40_000, 7)) + "%4", "5-39996:7%4"),
        (mask(range(1, 2000)), "1-1999"),
        (mask([3]), "3"),
        (",".join(map(str, range(0, 2000, 2))), "0-1998:2"),
        ("0-1998:2%10", "0-1998:2%10"),
        (mask(task * task for task in range(300)), "0-1,4,9,16,25,36,49,64,81,100,121,144,169,196,225,256,289,324..."),
    ],
    ids=["mask", "mask and limit", "dense mask", "one task", "list", "step and limit", "irregular mask"],
)
def test_a_waiting_array_has_one_short_id_from_every_source(tasks, shown):
    from_accounting = read(accounted(array={"job_id": 900, "task": tasks}))
    from_controller = read(queued(array_job_id=900, array_task_id=number(None), array_task_string=tasks))
    [from_text] = parse(sacct(dict(JobID=f"900_[{tasks}]")))
    assert from_accounting.display_id == from_controller.display_id == from_text.display_id == f"900_[{shown}]"


def test_a_rejected_record_is_reported_with_its_job_and_cluster():
    backwards = [Rejection("7", "hpc", "it ends before it starts")]
    for content in (sacct(dict(End="2026-02-01T00:00:00")), json.dumps({"jobs": [accounted(end=T - 86_400), {}]})):
        report = Report()
        parse(content, report=report)
        assert report.rejections == backwards


def test_all_rejected_records_are_counted_but_few_are_kept():
    report = Report()
    parse(sacct(*[dict(NodeList="g[")] * (MAX_REJECTIONS + 5)), report=report)
    assert (report.bad, len(report.rejections)) == (MAX_REJECTIONS + 5, MAX_REJECTIONS)
