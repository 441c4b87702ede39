"""Simulated runs as slurmrestd v0.0.38 describes them at a given moment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ClusterShell.NodeSet import NodeSet
from ClusterShell.RangeSet import RangeSet

from gpustats.demo.hardware import CLUSTER, Node
from gpustats.demo.run import Kind, Run
from gpustats.demo.workload import runs_between

Json = dict[str, Any]

MIN_JOB_AGE_SECONDS = 300  # how long slurmctld remembers a finished job
REQUEUE_DELAY_SECONDS = 120
NEXT_IN_LINE_SECONDS = 600
TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "billing": 5}
GRES = ("gpu", "shard", "gpu:h100", "gpu:a100", "gpu:l40s", "gpu:l4", "gpu:3g.40gb", "gpu:2g.20gb", "gpu:1g.10gb")
TRES_IDS |= {f"gres/{name}": number for number, name in enumerate(GRES, 1001)}


def queue(now: int) -> list[Json]:
    """Returns what /slurm knows: the latest run of each waiting, running or just finished job."""
    latest = {run.job_id: run for run in runs_between(now - MIN_JOB_AGE_SECONDS, now)}
    return [_queued(run, tasks, now) for run, tasks in _records(latest.values(), now)]


def history(start: int, end: int, now: int) -> list[Json]:
    """Returns what /slurmdb knows: every run that waited or ran in the range."""
    if start > min(end, now):
        return []
    runs = runs_between(start, min(end, now))
    return [_accounted(run, tasks, now) for run, tasks in _records(runs, now)]


def _records(runs: Iterable[Run], now: int) -> Iterator[tuple[Run, list[int]]]:
    """Yields each run that has a record, with the waiting tasks that it stands for.

    An array's waiting tasks share one record, under the id of the last of them.
    """
    waiting_tasks = defaultdict(list)
    for run in runs:
        if run.task is None or now >= run.start:
            yield run, []
            continue
        waiting_tasks[run.array_id].append(run.task)
        if run.job_id == run.array_id:
            yield replace(run, task=None), waiting_tasks[run.array_id]


def _queued(run: Run, waiting_tasks: list[int], now: int) -> Json:
    state = _state(run, now)
    started = state != "PENDING"
    tres = _tres_text(_tres(run))
    expected_end = run.start + run.limit_minutes * 60 if started else 0
    return {
        "job_id": run.job_id,
        "array_job_id": run.array_id,
        "array_task_id": run.task,
        "array_task_string": str(RangeSet.fromlist(map(str, waiting_tasks))),
        "het_job_id": 0,
        "het_job_offset": 0,
        "cluster": CLUSTER,
        "name": run.name,
        "user_name": run.user,
        "account": run.account,
        "partition": run.nodes[0].partition,
        "qos": run.qos,
        "job_state": state,
        "state_reason": "None" if started else _reason(run, now),
        "exit_code": 256 if state == "FAILED" else 0,  # a wait status
        "restart_cnt": run.restarts,
        "submit_time": run.submit,
        "eligible_time": run.submit,
        "start_time": run.start if started else _expected_start(run, now),
        "end_time": run.end if now >= run.end else expected_end,
        "suspend_time": 0,
        "pre_sus_time": 0,
        "time_limit": run.limit_minutes,
        "nodes": _host_list(run) if started else "",
        "node_count": len(run.nodes),
        "cpus": _tres(run)["cpu"],
        "memory_per_node": run.memory_mib_on(run.nodes[0]),
        "memory_per_cpu": None,
        "tres_req_str": tres,
        "tres_alloc_str": tres if started else "",
        "gres_detail": [_gres_detail(run, node) for node in run.nodes] if state == "RUNNING" else [],
        "batch_flag": True,
        "current_working_directory": _work_dir(run),
        "standard_output": _stdout(run),
    }


def _accounted(run: Run, waiting_tasks: list[int], now: int) -> Json:
    state = _state(run, now)
    started = now >= run.start
    ended = now >= run.end
    tres = _tres(run)
    elapsed = max(0, min(now, run.end) - run.start)
    cpu = {"seconds": int(elapsed * tres["cpu"] * run.cpu_use) if ended else 0, "microseconds": 0}
    times = {
        "start": run.start if started else 0,
        "end": run.end if ended else 0,
        "elapsed": elapsed,
        "suspended": 0,
        "total": cpu,
        "user": cpu,
        "system": {"seconds": 0, "microseconds": 0},
    }
    exit_code = {"status": "ERROR", "return_code": 1} if state == "FAILED" else {"status": "SUCCESS", "return_code": 0}
    step = {
        "step": {"job_id": run.job_id, "id": 0, "name": run.name},
        "state": "CANCELLED" if state in ("REQUEUED", "TIMEOUT") else state,
        "time": times,
        "exit_code": exit_code,
        "nodes": {"count": len(run.nodes), "range": _host_list(run)},
        "tasks": {"count": len(run.nodes)},
        "tres": {"allocated": _tres_list(tres), "requested": _peak_memory(run, ended)},
    }
    return {
        "job_id": run.job_id,
        "array": {"job_id": run.array_id, "task": _bit_mask(waiting_tasks), "task_id": run.task},
        "het": {"job_id": 0, "job_offset": None},
        "cluster": CLUSTER,
        "name": run.name,
        "user": run.user,
        "account": run.account,
        "association": {"account": run.account, "cluster": CLUSTER, "partition": None, "user": run.user},
        "partition": run.nodes[0].partition,
        "qos": run.qos,
        "state": {"current": state, "reason": "None"},
        "exit_code": exit_code,
        "time": times | {"submission": run.submit, "eligible": run.submit, "limit": run.limit_minutes},
        "nodes": _host_list(run) if started else "None assigned",
        "allocation_nodes": len(run.nodes),
        "required": {"CPUs": tres["cpu"], "memory": run.memory_mib_on(run.nodes[0])},
        "tres": {"allocated": _tres_list(tres) if started else [], "requested": _tres_list(tres)},
        "steps": [step] if started else [],
        "working_directory": _work_dir(run),
        "submit_line": _submit_line(run),  # real Slurm gives it from v0.0.39
    }


def _reason(run: Run, now: int) -> str:
    if run.restarts and now < run.submit + REQUEUE_DELAY_SECONDS:
        return "BeginTime"
    if run.start - now <= NEXT_IN_LINE_SECONDS:
        return "Resources"
    return "QOSMaxGRESPerUser" if run.seed % 4 == 0 else "Priority"


def _expected_start(run: Run, now: int) -> int:
    """Returns Slurm's estimate, which is late: it takes each running job to last until its limit."""
    if _reason(run, now) == "QOSMaxGRESPerUser":
        return 0
    return (run.start // 900 + 2) * 900


def _work_dir(run: Run) -> str:
    return f"/home/{run.user}/{run.account}"


def _stdout(run: Run) -> str:
    return "logs/%x-%A_%a.out" if run.array_id else "logs/%x-%j.out"


def _submit_line(run: Run) -> str:
    gres = "shard:1" if run.kind is Kind.SHARED else f"gpu:{run.devices[0].gres}:{len(run.devices) // len(run.nodes)}"
    return f"sbatch --nodes={len(run.nodes)} --gres={gres} --time={run.limit_minutes} {run.name}.sh"


def _bit_mask(tasks: list[int]) -> str | None:
    if not tasks:
        return None
    return f"0x{sum(2**task for task in tasks):X}"


def _state(run: Run, now: int) -> str:
    if now < run.start:
        return "PENDING"
    return "RUNNING" if now < run.end else run.final_state


def _host_list(run: Run) -> str:
    return str(NodeSet.fromlist([node.name for node in run.nodes]))


def _tres(run: Run) -> dict[str, int]:
    cores = sum(run.cores_on(node) for node in run.nodes)
    memory = sum(run.memory_mib_on(node) for node in run.nodes)
    tres = {"cpu": cores, "mem": memory, "node": len(run.nodes), "billing": cores}
    if run.kind is Kind.SHARED:
        return tres | {"gres/shard": 1}
    return tres | {"gres/gpu": len(run.devices), f"gres/gpu:{run.devices[0].gres}": len(run.devices)}


def _tres_text(tres: dict[str, int]) -> str:
    parts = []
    for key, count in tres.items():
        unit = "M" if key == "mem" else ""
        parts.append(f"{key}={count}{unit}")
    return ",".join(parts)


def _tres_list(tres: dict[str, int]) -> list[Json]:
    entries = []
    for key, count in tres.items():
        tres_type, _, name = key.partition("/")
        entries.append({"type": tres_type, "name": name or None, "id": TRES_IDS[key], "count": count})
    return entries


def _peak_memory(run: Run, ended: bool) -> Json:
    """Returns a step's peak memory, in bytes. Slurm files it under "requested", once the step has ended."""
    peaks = [int(run.memory_mib_on(node) * run.memory_use) * 2**20 for node in run.nodes]
    figures = {"max": max(peaks), "min": min(peaks), "average": sum(peaks) // len(peaks), "total": sum(peaks)}
    return {name: _tres_list({"mem": count}) if ended else [] for name, count in figures.items()}


def _gres_detail(run: Run, node: Node) -> str:
    held = [index for index, device in enumerate(node.devices()) if device in run.devices]
    indices = f"{held[0]}-{held[-1]}" if len(held) > 1 else str(held[0])
    gres = "shard" if run.kind is Kind.SHARED else f"gpu:{run.devices[0].gres}"
    return f"{gres}:{len(held)}(IDX:{indices})"
