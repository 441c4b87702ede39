"""`gpustats stats`: what running jobs are doing now."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.live import Live

from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.job import device_name, title
from gpustats.terminal.source import Shape, Source, Unavailable, require_one_cluster

HELP = "Show the running jobs, or one job's GPUs, with their utilization and memory now"
REFRESH_SECONDS = 15  # the server has nothing newer sooner


class Frame(NamedTuple):
    reply: Shape
    problem: str = ""  # why the reply is an old one


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="a Slurm job id: 123, 123_4 or 123+1")
    parser.add_argument("--watch", action="store_true", help=f"refresh every {REFRESH_SECONDS} s until Ctrl-C")


def run(source: Source, options: dict[str, Any]) -> None:
    job_id = options["job"]
    is_watching = options["watch"]
    frames = _frames(source, options)
    if is_watching and sys.stdout.isatty() and not options["json"]:
        _redraw_in_place(job_id, frames)
        return
    for frame in frames:
        if frame.problem:
            print(screen.printable(frame.problem), file=sys.stderr)
        elif options["json"]:
            screen.show_json(frame.reply, indent=None if is_watching else 2)
        elif is_watching:
            screen.show(*_view(job_id, frame.reply), "")
        else:
            screen.show(*_view(job_id, frame.reply))


def _redraw_in_place(job_id: str | None, frames: Iterator[Frame]) -> None:
    first = _watched(job_id, next(frames))  # an error in this one ends the command before the screen is cleared
    with Live(first, console=screen.console(), screen=True, refresh_per_second=1) as live:
        for frame in frames:
            live.update(_watched(job_id, frame), refresh=True)


def _frames(source: Source, options: dict[str, Any]) -> Iterator[Frame]:
    """Yields each reply; or, while the server is away, the last one and why."""
    frame = Frame(_ask(source, options))
    yield frame
    while options["watch"]:
        time.sleep(REFRESH_SECONDS)
        try:
            frame = Frame(_ask(source, options))
        except Unavailable as error:
            frame = Frame(frame.reply, problem=str(error))
        yield frame


def _ask(source: Source, options: dict[str, Any]) -> Shape:
    job_id = options["job"]
    reply = source.get("running", job_id=job_id, cluster=options["cluster"])
    if job_id:
        if not reply["results"]:
            raise UserError(
                f"No GPU job {job_id} that you may see is running", f"if it ended, try `gpustats job {job_id}`"
            )
        require_one_cluster(job_id, reply["results"])
    return reply


def _watched(job_id: str | None, frame: Frame) -> RenderableType:
    if frame.problem:
        status = screen.text(f"These figures are old. {frame.problem} (Ctrl-C ends)", "yellow")
    else:
        status = screen.text(f"{time.strftime('%H:%M:%S')}, every {REFRESH_SECONDS} s (Ctrl-C ends)", "dim")
    return Group(status, *_view(job_id, frame.reply))


def _view(job_id: str | None, reply: Shape) -> list[RenderableType]:
    parts = _job_view(reply["results"][-1]) if job_id else _list_view(reply["results"])
    if reply["tier"] == "database":
        stored = "none are stored"
        if reply["capturedUntil"]:
            stored = f"these were stored by {screen.when(reply['capturedUntil'])}"
        parts.insert(1, screen.text(f"Prometheus gave no figures; {stored}.", "yellow"))  # under the title
    return parts


def _list_view(jobs: list[Shape]) -> list[RenderableType]:
    if not jobs:
        return [screen.text("No GPU job that you may see is running.")]
    devices = set()  # jobs may share one
    for job in jobs:
        for device in job["devices"]:
            devices.add((job["cluster"], device["node"], device_name(device)))
    headings = ["JOB", "~USER", "~ACCOUNT", ">GPUS", ">UTIL", ">MEM", ">AVG", ">TIME", "~NODES", "~NAME"]
    rows = [_job_cells(job) for job in jobs]
    if len({job["cluster"] for job in jobs}) > 1:
        headings.insert(1, "CLUSTER")
        for row, job in zip(rows, jobs, strict=True):
            row.insert(1, job["cluster"])
    return [screen.text(f"Running jobs: {len(jobs)}, devices: {len(devices)}", "bold"), screen.table(headings, rows)]


def _job_cells(job: Shape) -> list[screen.Cell]:
    return [
        job["displayId"],
        job["userName"],
        job["account"],
        str(job["gpuCount"]),
        screen.utilization(job["utilization"]),
        screen.percent(job["memoryPct"]),
        screen.utilization(job["avgUtilization"]),
        screen.elapsed(job["start"]),
        ",".join(job["nodeNames"]),
        job["jobName"],
    ]


def _job_view(job: Shape) -> list[RenderableType]:
    if not job["devices"]:
        return [title(job), screen.text("No GPU has this job's label, so its use is unknown.")]
    rows = map(_device_cells, job["devices"])
    return [title(job), screen.table(["NODE", "GPU", ">UTIL", ">MEM", "~MODEL"], rows)]


def _device_cells(device: Shape) -> list[screen.Cell]:
    description = [device["model"], device["migProfile"]]
    if device["isShared"]:
        description.append("(shared)")
    return [
        device["node"],
        device_name(device),
        screen.utilization(device["utilization"]),
        screen.percent(device["memoryPct"]),
        " ".join(filter(None, description)),
    ]
