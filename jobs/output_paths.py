"""The files that a batch job writes to, worked out from its patterns as Slurm does."""

import os.path
import re
from typing import NamedTuple

from jobs import hostlist
from jobs.models import Run

FIELD = re.compile(r"%%|%(?P<width>[0-9]*)(?P<letter>[A-Za-z])")
ARRAY_TASK = re.compile(r"(?P<array_id>[0-9]+)_(?P<task_id>[0-9]+)")
NO_TASK_ID = 4294967294  # what Slurm writes for %a outside an array
MOST_DIGITS = 10  # that Slurm pads to


class OutputPaths(NamedTuple):
    stdout: str
    stderr: str  # the same as stdout, unless the job named another


def of_run(run: Run, restarts: int = 0) -> OutputPaths | None:
    """Returns the absolute paths of a run that has started, or None if Slurm has not said enough."""
    is_task = ARRAY_TASK.fullmatch(run.display_id)
    default = "slurm-%A_%a.out" if is_task else "slurm-%j.out"
    values = _values(run, restarts)
    stdout = os.path.join(run.work_dir, _expand(run.stdout or default, values))
    stderr = os.path.join(run.work_dir, _expand(run.stderr, values)) if run.stderr else stdout
    return OutputPaths(stdout, stderr) if os.path.isabs(stdout) and os.path.isabs(stderr) else None


def _values(run: Run, restarts: int) -> dict[str, int | str]:
    """Returns what each letter stands for. The batch script is task 0, on the run's first node."""
    task = ARRAY_TASK.fullmatch(run.display_id)
    task_id = int(task["task_id"]) if task else NO_TASK_ID
    nodes = hostlist.expand(run.nodes)
    return {
        "A": int(task["array_id"] if task else run.job_id),
        "a": task_id,
        "b": task_id % 10,
        "J": int(run.job_id),
        "j": int(run.job_id),
        "N": nodes[0] if nodes else "%N",
        "n": 0,
        "r": restarts,
        "s": "batch",
        "t": 0,
        "u": run.user,
        "x": run.name,
    }


def _expand(pattern: str, values: dict[str, int | str]) -> str:
    if "\\" in pattern:  # one backslash anywhere turns every % off
        return pattern.replace("\\", "")

    def replacement(field: re.Match[str]) -> str:
        if field[0] == "%%":
            return "%"
        value = values.get(field["letter"], field[0])
        if isinstance(value, str):
            return value
        return str(value).zfill(min(int(field["width"] or 0), MOST_DIGITS))

    return FIELD.sub(replacement, pattern)
