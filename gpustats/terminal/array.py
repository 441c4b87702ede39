"""`gpustats job`, given the id of an array or of a task that waits in one."""

from collections.abc import Iterator

from rich.console import RenderableType

from gpustats.terminal import screen
from gpustats.terminal.screen import Cell, number, percent
from gpustats.terminal.source import Shape

BAR_CHARACTERS = 30


def facts(array: Shape) -> Iterator[tuple[str, Cell]]:
    """Yields the name and value of each fact under the title, but for hours and cost."""
    states = ", ".join(f"{count} {state}" for state, count in array["states"].items())
    at_least = "" if array["isCountExact"] else "at least "
    yield "Tasks", f"{at_least}{array['tasks']}: {states}"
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
