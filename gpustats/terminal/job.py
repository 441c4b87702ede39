"""`gpustats job`: how a job used its GPUs, and what to change."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from gpustats.accounting.levels import IDLE_BELOW
from gpustats.terminal import array as array_view
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell, number, percent
from gpustats.terminal.source import Shape, Source, newest_job

HELP = "Show a job's totals, grade, use of each GPU and findings"
MOST_SPARKLINE_POINTS = 40
FEWEST_SPARKLINE_POINTS = 10
FIGURES_WIDTH = 26  # the characters of a device's row, less its node and its sparkline
# A sparkline's marks: unmeasured, idle, and then by eighths.
BLOCKS = "·_▁▂▃▄▅▆▇█"
DIGITS = "?_12345678"
HOURS_FIELDS = {
    "allocated": "allocatedGpuHours",
    "measured": "gpuHours",
    "wasted": "wastedGpuHours",
    "idle": "idleGpuHours",
}
TITLE_PARTS = {"displayId": "Job {}", "jobName": "({})", "userName": "of {}", "account": "in {}", "cluster": "on {}"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a Slurm job id: 123, 123_4 or 123+1, or an array's")


def run(source: Source, options: dict[str, Any]) -> None:
    if not options["json"] and (array := array_view.find(source, options["job"].strip(), options["cluster"])):
        _show_array(array)
        return
    listed = newest_job(source, options["job"].strip(), options["cluster"])
    job = source.get(f"jobs/{int(listed['id'])}")
    if options["json"]:
        screen.show_json(job)
        return
    timeline = source.get(f"jobs/{int(job['id'])}/timeline")
    totals = [(screen.text(name, "dim"), value) for name, value in _totals(job)]
    screen.show(title(job), screen.facts(totals), *_devices(job, timeline), *_findings(job["findings"]))


def _show_array(array: Shape) -> None:
    facts = [*array_view.facts(array), ("GPU-hours", _gpu_hours(array))]
    if array["totals"]["cost"] is not None:
        facts.append(("Cost", _cost(array["totals"])))
    heading = title(array | {"displayId": f"array {array['arrayId']}"})
    named_facts = screen.facts([(screen.text(name, "dim"), value) for name, value in facts])
    screen.show(heading, named_facts, *array_view.tables(array), *_findings(array["findings"]))


def title(job: Shape) -> Text:
    parts = [form.format(job[field]) for field, form in TITLE_PARTS.items() if job[field]]
    return screen.text(" ".join(parts), "bold")


def device_name(device: Shape) -> str:
    return ".".join(filter(None, [device["gpu"], device["migInstance"]]))


def sparkline(values: list[float | None], points: int, marks: str = BLOCKS) -> str:
    """Returns utilization over time, averaged down to at most `points` characters."""
    points = min(points, len(values))
    line = ""
    for point in range(points):
        start = point * len(values) // points
        end = (point + 1) * len(values) // points
        line += _mark(values[start:end], marks)
    return line


def _mark(values: list[float | None], marks: str) -> str:
    unmeasured, idle, *by_eighths = list(marks)
    known = [value for value in values if value is not None]
    if not known:
        return unmeasured
    mean = sum(known) / len(known)
    if mean < IDLE_BELOW:
        return idle
    eighths = min(math.ceil(mean / 12.5), 8)
    return by_eighths[eighths - 1]


def _totals(job: Shape) -> Iterator[tuple[str, Cell]]:
    """Yields the name and value of each fact under the title."""
    totals = job["totals"]
    yield "State", job["state"] or ("Ended" if job["isComplete"] else "Running")
    if waiting := job.get("waiting"):  # an older server does not say
        yield from _why_waiting(waiting)
    if job["state"] != "PENDING":
        yield "Time", _time(job)
    yield "GPUs", _gpus(job)
    if waiting and not (totals["gpuHours"] or totals["allocatedGpuHours"]):
        return  # it has no figures yet
    if totals["grade"]:
        yield "Grade", screen.text(totals["grade"], "bold")
    else:
        yield "Grade", f"None: {totals['gradeReason']}"
    yield "Utilization", screen.utilization(totals["avgUtilization"])
    yield "GPU memory", f"{percent(totals['avgMemoryPct'])} mean, {percent(totals['maxMemoryPct'])} peak"
    yield "GPU-hours", _gpu_hours(job)
    yield "Coverage", percent(totals["coveragePct"])
    yield "Energy", number(totals["energyKwh"], 2, " kWh")
    if totals["cost"] is not None:
        yield "Cost", _cost(totals)
    if job["runs"]:
        last_run = job["runs"][-1]
        if last_run["cpuEfficiencyPct"] is not None:
            yield "CPU efficiency", percent(last_run["cpuEfficiencyPct"])
        if last_run["memoryEfficiencyPct"] is not None:
            yield "RAM efficiency", percent(last_run["memoryEfficiencyPct"])


def _why_waiting(waiting: Shape) -> Iterator[tuple[str, Cell]]:
    code = f" ({waiting['reason']})" if waiting["reason"] else ""
    yield "Why", waiting["message"] + code
    if waiting["note"]:
        yield "Slurm adds", waiting["note"]
    yield "What to do", waiting["advice"]
    if waiting["expectedStart"]:
        yield "Expected start", f"{screen.when(waiting['expectedStart'])}, by Slurm's estimate"


def _cost(totals: Shape) -> str:
    return f"{number(totals['cost'])}, of which {number(totals['wastedCost'])} wasted"


def _time(job: Shape) -> str:
    until = screen.when(job["end"]) if job["end"] else "now"
    return f"{screen.when(job['start'])} to {until} ({screen.elapsed(job['start'], job['end'])})"


def _gpus(job: Shape) -> str:
    words = f"{job['gpuCount']} {job['gpuModel']}".strip()
    if job["nodeNames"]:
        words += f" on {','.join(job['nodeNames'])}"
    if job["isShared"]:
        words += ", shared"
    return words


def _gpu_hours(job: Shape) -> str:
    totals = job["totals"]
    known = [f"{number(totals[field])} {name}" for name, field in HOURS_FIELDS.items() if totals[field] is not None]
    words = ", ".join(known)
    if job.get("method") == "snapshot":
        words += " (estimated from snapshots)"
    return words or screen.UNKNOWN


def _devices(job: Shape, timeline: Shape) -> list[RenderableType]:
    if not job["devices"]:
        return []
    console = screen.console()
    node_width = max(len(device["node"]) for device in job["devices"])
    room = console.width - FIGURES_WIDTH - node_width
    points = max(min(MOST_SPARKLINE_POINTS, room), FEWEST_SPARKLINE_POINTS)
    marks = BLOCKS if console.encoding.startswith("utf") else DIGITS
    series_by_device = {(series["node"], device_name(series)): series["utilization"] for series in timeline["devices"]}
    rows = []
    for device in job["devices"]:
        name = device_name(device)
        series = series_by_device.get((device["node"], name), [])
        row: list[Cell] = [
            device["node"],
            name,
            screen.utilization(device["avgUtilization"]),
            percent(device["avgMemoryPct"]),
            sparkline(series, points, marks),
        ]
        rows.append(row)
    return ["", screen.table(["NODE", "GPU", ">UTIL", ">MEM", "OVER TIME"], rows)]


def _findings(findings: list[Shape]) -> list[RenderableType]:
    if not findings:
        return ["", "No findings."]
    parts: list[RenderableType] = []
    for finding in findings:
        heading = finding["code"]
        if tasks := finding.get("jobs"):
            heading += f" in {tasks} of the tasks"
        if finding["gpuHours"]:
            heading += f" ({number(finding['gpuHours'])} GPU-hours)"
        indented = screen.facts([["", finding["message"]], ["", finding["advice"]]])
        parts += ["", screen.text(heading, "bold yellow"), indented]
        parts += map(screen.text, finding.get("sbatchLines", []))  # sbatch ignores a line that is indented
    return parts
