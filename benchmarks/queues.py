"""A long queue, and a large array, on PostgreSQL."""

import json
import re
import time
from pathlib import Path

from benchmarks.timing import command, record
from tests.support.cluster import Device, Run
from tests.support.product import HOUR, MIDNIGHT, installed, iso
from tests.support.services import prometheus
from tests.support.stand_in import stand_in
from tests.support.workload import load

DATA = Path(__file__).parents[1] / "tests/jobs/data"
WAITING_JOBS = 20_000
TASKS = 50_000
GPUS = 4096


def run() -> None:
    waiting_jobs()
    array()


def replies(submit: int) -> dict[str, bytes]:
    """Returns what the controller and accounting say of the waiting jobs, with every field that a real Slurm gives."""
    queued = json.loads((DATA / "queue.json").read_text())["jobs"][0]
    queued |= dict(job_state="PENDING", state_reason="Priority", submit_time=submit, eligible_time=submit, start_time=0)
    queued |= dict(end_time=0, nodes="", tres_alloc_str="", tres_req_str="cpu=8,gres/gpu=1", gres_detail=[])
    queued |= dict(array_job_id=0, array_task_id=None, array_task_string="", het_job_id=0, user_name="ana")
    accounted = json.loads((DATA / "accounting.json").read_text())["jobs"][0]
    accounted |= {name: queued[name] for name in ("cluster", "name", "account", "partition", "qos")}
    accounted |= dict(user="ana", nodes="None assigned", steps=[], array={}, het={}, state={"current": "PENDING"})
    accounted["time"] |= dict(submission=submit, eligible=submit, start=0, end=0, elapsed=0, limit=queued["time_limit"])
    accounted["tres"] = {"requested": [dict(type="cpu", count=8), dict(type="gres", name="gpu", count=1)]}
    return {
        daemon: json.dumps({"jobs": [job | {"job_id": 1000 + number} for number in range(WAITING_JOBS)]}).encode()
        for daemon, job in (("slurm", queued), ("slurmdb", accounted))
    }


def waiting_jobs() -> None:
    submit = int(time.time()) - 900
    bodies = replies(submit)

    def answer(request, _):
        daemon, _, route = request.path.partition("?")[0].strip("/").split("/")
        if (until := re.search(r"end_time=uts(\d+)", request.path)) and int(until[1]) < submit:
            return 200, [b'{"jobs": []}']
        return (200, [bodies[daemon]]) if route == "jobs" else (404, [])

    with stand_in(answer) as url:
        slurm = dict(SLURM_SERVER="127.0.0.1", SLURM_SERVER_PORT=url.rpartition(":")[2], SLURM_API_VERSION="v0.0.38")
        with installed(engine="postgres", SLURM_API_TOKEN="token", SLURM_API_ACCOUNT="root", **slurm) as product:
            product.run("sync-jobs")
            start_up, _ = command(product, "price", "list")
            took = min(command(product, "sync-jobs")[0] for _ in range(3))
            record(f"a sync of {WAITING_JOBS:,} unchanged waiting jobs, seconds", took - start_up)


def array() -> None:
    per_gpu = -(-TASKS // GPUS)
    length = HOUR // per_gpu
    runs = []
    lines = ["JobID|JobIDRaw|User|Account|State|Submit|Start|End|NodeList|AllocTRES"]
    for task in range(TASKS):
        wave, gpu = divmod(task, GPUS)
        device = Device(f"g{gpu // 8:04}", gpu % 8)
        start = MIDNIGHT + wave * length
        runs.append(Run(str(1001 + task), [device], start, start + length, 70, watts=None))
        times = f"{MIDNIGHT}|{start}|{start + length}"
        lines.append(f"1000_{task}|{1001 + task}|ana|physics|COMPLETED|{times}|{device.host}|gres/gpu=1")
    with prometheus() as url, installed(url, "postgres") as product:
        load(url, runs, MIDNIGHT, MIDNIGHT + HOUR + 60)
        Path(product.folder, "sacct").write_text("\n".join(lines))
        product.run("import-jobs", "sacct")
        took, peak = command(product, "backfill", "--from", iso(MIDNIGHT), "--to", iso(MIDNIGHT + HOUR))
        record(f"an hour of {TASKS:,} tasks, seconds", took)
        record(f"an hour of {TASKS:,} tasks, peak MiB", peak, 500)
