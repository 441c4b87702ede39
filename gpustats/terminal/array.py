"""`gpustats job`, given the id of an array or of a task that waits in one."""

import re
from collections.abc import Iterator

from rich.console import RenderableType

from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell, number, percent
from gpustats.terminal.source import Shape, Source, Unavailable, require_one_cluster

BAR_CHARACTERS = 30
ARRAY_OR_TASK = re.compile(r"0*(?P<array>[0-9]{1,18})(?:_(?P<task>[0-9]{1,10}))?")


def find(source: Source, job_id: str, cluster: str | None) -> Shape | None:
    """Returns the array that an id stands for, or None if it means one job, or nothing."""
    parts = ARRAY_OR_TASK.fullmatch(job_id)
    if not parts:
        return None
    jobs = source.get("jobs", job_id=job_id, cluster=cluster)["results"]
    if parts["task"] and jobs:
        return None
    rows = source.get("jobs", array=parts["array"], cluster=cluster, fold="true")["results"]
    arrays = [row for row in rows if "array" in row]  # an older server ignores both parameters
    if not arrays:
        return None
    # The id may have been reused, by a job in no array.
    if rivals := [job for job in jobs if not job["displayId"].startswith(f"{parts['array']}_")]:
        require_one_cluster(job_id, [*rivals, *arrays])
        if rivals[0]["start"] > arrays[0]["start"]:
            return None
    try:
        return source.get(f"arrays/{parts['array']}", cluster=cluster, task=parts["task"])
    except Unavailable:
        raise
    except UserError:  # it has no such task, or several clusters have the array
        require_one_cluster(job_id, arrays)
        return None


def facts(array: Shape) -> Iterator[tuple[str, Cell]]:
    """Yields the name and value of each fact under the title, but for hours and cost."""
    states = ", ".join(f"{count} {state}" for state, count in array["states"].items())
    at_least = "" if array["isCountExact"] else "at least "
    yield "Tasks", f"{at_least}{array['tasks']}: {states}"
    if waiting := array["waiting"]:
        yield "Why they wait", waiting["message"]
        yield "What to do", waiting["advice"]
    yield "Submitted", screen.when(array["submit"])
    yield "Utilization", screen.utilization(array["totals"]["avgUtilization"])
    spread = array["utilization"]
    if spread["tasks"]:
        yield "By task", f"{percent(spread['min'])} to {percent(spread['max'])}, median {percent(spread['median'])}"


def tables(array: Shape) -> list[RenderableType]:
    """Returns the spread of utilization, and the worst tasks."""
    parts: list[RenderableType] = []
    bands = [band for band in array["utilization"]["bands"] if band["tasks"]]
    if bands:
        most = max(band["tasks"] for band in bands)
        rows = [_band_row(band, most) for band in reversed(bands)]
        parts += ["", screen.table([">UTIL", ">TASKS", "~SHARE"], rows)]
    if array["worstTasks"]:
        rows = [_task_row(task) for task in array["worstTasks"]]
        parts += ["", screen.table(["WORST TASKS", "STATE", ">UTIL", ">WASTED GPU-H", "~NODES"], rows)]
    return parts


def _band_row(band: Shape, most: int) -> list[Cell]:
    bar = "#" * max(round(BAR_CHARACTERS * band["tasks"] / most), 1)
    return [f"{band['fromPct']}-{band['fromPct'] + 10}%", str(band["tasks"]), bar]


def _task_row(task: Shape) -> list[Cell]:
    totals = task["totals"]
    use = screen.utilization(totals["avgUtilization"])
    return [task["displayId"], task["state"], use, number(totals["wastedGpuHours"]), ",".join(task["nodeNames"])]
