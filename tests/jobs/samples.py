"""Records to test with. Those under data/ come from a one-machine Slurm 22.05."""

import io
from datetime import UTC
from pathlib import Path

from jobs import files, store
from jobs.models import Run
from jobs.record import Report

DATA = Path(__file__).with_name("data")
T = 1_772_366_400  # 2026-03-01T12:00:00Z
ROW = dict(
    JobID="6_5", JobIDRaw="7", Cluster="hpc", User="ana", Account="physics", Partition="gpu", State="COMPLETED",
    Submit="2026-03-01T11:59:10", Start="2026-03-01T12:00:00", End="2026-03-01T14:00:00", NodeList="g[01,03]",
    AllocTRES="cpu=8,gres/gpu=2,mem=4G", ReqTRES="cpu=8,gres/gpu=1", JobName="träna",
)  # fmt: skip


def sacct(*changes, delimiter="|"):
    """A row for each dict of changes to ROW. None leaves a column out."""
    rows = [{name: value for name, value in (ROW | one).items() if value is not None} for one in changes or [{}]]
    return "".join(delimiter.join(map(str, cells)) + "\n" for cells in [rows[0], *(row.values() for row in rows)])


def parse(content, zone=UTC, report=None):
    raw = content.encode() if isinstance(content, str) else content
    return list(files.read(io.BufferedReader(io.BytesIO(raw)), zone, report or Report()))


def load(content, zone=UTC):
    tally = store.Tally()
    store.store(parse(content, zone), tally)
    return tally


def stored(*columns):
    return list(Run.objects.order_by("job_id", "submit", "cluster").values_list(*columns))


def number(value):
    return {"set": value is not None, "infinite": False, "number": value or 0}


def queued(**changes):
    """A job as /slurm gives it from v0.0.40 on."""
    job = dict(
        job_id=7, array_job_id=number(6), array_task_id=number(5), het_job_id=number(0), cluster="hpc", name="träna",
        user_name="ana", account="physics", partition="gpu", job_state=["RUNNING"], submit_time=number(T - 50),
        start_time=number(T), end_time=number(T + 86_400), nodes="g[01,03]", node_count=number(2),
        tres_alloc_str="cpu=8,mem=4096M", tres_req_str="cpu=8", gres_detail=["gpu:h100:1(IDX:0)", "gpu:h100:1(IDX:3)"],
    )  # fmt: skip
    return job | changes


def accounted(start=T, end=T + 7200, **changes):
    """A job as /slurmdb gives it from v0.0.40 on."""
    memory = {"max": [{"type": "mem", "count": 1000}], "total": [{"type": "mem", "count": 1900}]}
    job = dict(
        job_id=7, array={"job_id": 6, "task_id": number(5), "task": ""}, cluster="hpc", name="träna", user="ana",
        account="physics", partition="gpu", state={"current": ["FAILED" if end else "RUNNING"]}, nodes="g[01,03]",
        exit_code={"return_code": number(3), "signal": {"id": number(None)}},
        time={"submission": start - 50, "start": start, "end": end, "suspended": 0, "total": {"seconds": 90}},
        tres={"allocated": [{"type": "cpu", "name": "", "count": 8}, {"type": "energy", "name": "", "count": -2},
                            {"type": "mem", "name": "", "count": 4096}]},
        steps=[{"tres": {"requested": memory}}],
    )  # fmt: skip
    return job | changes
