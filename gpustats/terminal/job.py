"""`gpustats job`: how a job used its GPUs, and what to change."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell, number, percent
from gpustats.terminal.source import Shape, Source, only_cluster

HELP = "Show a job's totals, grade, use of each GPU and findings"
POINTS = 40
BLOCKS, DIGITS = "·_▁▂▃▄▅▆▇█", "?_12345678"  # unmeasured, idle, and then by eighths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a Slurm job id: 123, 123_4 or 123+1")


def run(source: Source, options: dict[str, Any]) -> None:
    job_id = options["job"].strip()
    found = source.get("jobs", job_id=job_id, cluster=options["cluster"], limit="1000")["results"] if job_id else []
    if not found:
        raise UserError(f"No GPU job {job_id} that you may see is stored; a new one takes two minutes to appear.")
    only_cluster(job_id, found)
    job = source.get(f"jobs/{int(found[0]['id'])}")
    if options["json"]:
        screen.show_json(job)
        return
    timeline = source.get(f"jobs/{int(job['id'])}/timeline")
    totals = [(screen.text(name, "dim"), value) for name, value in _totals(job)]
    screen.show(title(job), screen.facts(totals), *_devices(job, timeline), *_findings(job["findings"]))


def title(job: Shape) -> Text:
    parts = {"Job {}": "displayId", "({})": "jobName", "of {}": "userName", "in {}": "account", "on {}": "cluster"}
    return screen.text(" ".join(form.format(job[key]) for form, key in parts.items() if job[key]), "bold")


def device_name(device: Shape) -> str:
    return ".".join(filter(None, [device["gpu"], device["migInstance"]]))


def sparkline(values: list[float | None], points: int, marks: str = BLOCKS) -> str:
    points = min(points, len(values))
    line = ""
    for at in range(points):
        part = values[at * len(values) // points : (at + 1) * len(values) // points]
        known = [one for one in part if one is not None]
        if not known:
            line += marks[0]
            continue
        mean = sum(known) / len(known)
        eighths = 0 if mean < 1 else min(math.ceil(mean / 12.5), 8)
        line += marks[1 + eighths]
    return line


def _totals(job: Shape) -> Iterator[tuple[str, Cell]]:
    totals, end = job["totals"], job["end"]
    yield "State", job["state"] or ("Ended" if job["isComplete"] else "Running")
    if job["state"] != "PENDING":
        until = screen.when(end) if end else "now"
        yield "Time", f"{screen.when(job['start'])} to {until} ({screen.elapsed(job['start'], end)})"
    nodes = f" on {','.join(job['nodeNames'])}" if job["nodeNames"] else ""
    yield "GPUs", f"{job['gpuCount']} {job['gpuModel']}".strip() + nodes + ", shared" * job["isShared"]
    yield "Grade", screen.text(totals["grade"], "bold") if totals["grade"] else f"None: {totals['gradeReason']}"
    yield "Utilization", screen.utilization(totals["avgUtilization"])
    yield "GPU memory", f"{percent(totals['avgMemoryPct'])} mean, {percent(totals['maxMemoryPct'])} peak"
    hours = {
        "allocated": "allocatedGpuHours",
        "measured": "gpuHours",
        "wasted": "wastedGpuHours",
        "idle": "idleGpuHours",
    }
    known = [f"{number(totals[key])} {name}" for name, key in hours.items() if totals[key] is not None]
    yield (
        "GPU-hours",
        ", ".join(known) + " (estimated from snapshots)" * (job["method"] == "snapshot") or screen.UNKNOWN,
    )
    yield "Coverage", percent(totals["coveragePct"])
    yield "Energy", number(totals["energyKwh"], 2, " kWh")
    if totals["cost"] is not None:
        yield "Cost", f"{number(totals['cost'])}, of which {number(totals['wastedCost'])} wasted"
    for name, key in (("CPU efficiency", "cpuEfficiencyPct"), ("RAM efficiency", "memoryEfficiencyPct")):
        if job["runs"] and job["runs"][-1][key] is not None:
            yield name, percent(job["runs"][-1][key])


def _devices(job: Shape, timeline: Shape) -> list[RenderableType]:
    if not job["devices"]:
        return []
    out = screen.console()
    series = {(one["node"], device_name(one)): one["utilization"] for one in timeline["devices"]}
    points = max(min(POINTS, out.width - 26 - max(len(one["node"]) for one in job["devices"])), 10)
    marks = BLOCKS if out.encoding.startswith("utf") else DIGITS
    rows = [
        [
            one["node"], device_name(one), screen.utilization(one["avgUtilization"]), percent(one["avgMemoryPct"]),
            sparkline(series.get((one["node"], device_name(one)), []), points, marks),
        ]
        for one in job["devices"]
    ]  # fmt: skip
    return ["", screen.table(["NODE", "GPU", ">UTIL", ">MEM", "OVER TIME"], rows)]


def _findings(findings: list[Shape]) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for one in findings:
        cost = f" ({number(one['gpuHours'])} GPU-hours)" if one["gpuHours"] else ""
        lines = screen.facts([["", one["message"]], ["", one["advice"]]])
        parts += ["", screen.text(one["code"] + cost, "bold yellow"), lines]
    return parts or ["", "No findings."]
