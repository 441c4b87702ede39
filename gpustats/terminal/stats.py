"""`gpustats stats`: what running jobs are doing now."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.job import device_name, title
from gpustats.terminal.source import Shape, Source, Unavailable, only_cluster

HELP = "Show the running jobs, or one job's GPUs, with their utilization and memory now"
EVERY = 15  # seconds; the server has nothing newer sooner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="a Slurm job id: 123, 123_4 or 123+1")
    parser.add_argument("--watch", action="store_true", help=f"refresh every {EVERY} s until Ctrl-C")


def run(source: Source, options: dict[str, Any]) -> None:
    job_id, watch = options["job"], options["watch"]
    frames = _frames(source, options)
    if watch and sys.stdout.isatty() and not options["json"]:
        first = next(frames)
        with Live(_watched(job_id, *first), console=screen.console(), screen=True, refresh_per_second=1) as live:
            for frame in frames:
                live.update(_watched(job_id, *frame), refresh=True)
        return
    for reply, problem in frames:
        if problem:
            print(screen.printable(problem), file=sys.stderr)
        elif options["json"]:
            screen.show_json(reply, None if watch else 2)
        else:
            screen.show(*_view(job_id, reply), *[""] * watch)


def _frames(source: Source, options: dict[str, Any]) -> Iterator[tuple[Shape, str]]:
    """Each reply; or, while the server is away, the last one and why."""
    reply = _ask(source, options)
    yield reply, ""
    while options["watch"]:
        time.sleep(EVERY)
        try:
            reply, problem = _ask(source, options), ""
        except Unavailable as error:
            problem = str(error)
        yield reply, problem


def _ask(source: Source, options: dict[str, Any]) -> Shape:
    job_id = options["job"]
    reply = source.get("running", job_id=job_id, cluster=options["cluster"])
    if job_id and not reply["results"]:
        raise UserError(f"No GPU job {job_id} that you may see is running; if it ended, try `gpustats job {job_id}`.")
    only_cluster(job_id, reply["results"] if job_id else [])
    return reply


def _watched(job_id: str | None, reply: Shape, problem: str) -> RenderableType:
    status = f"These figures are old. {problem}" if problem else f"{time.strftime('%H:%M:%S')}, every {EVERY} s"
    return Group(screen.text(f"{status} (Ctrl-C ends)", "yellow" if problem else "dim"), *_view(job_id, reply))


def _view(job_id: str | None, reply: Shape) -> list[RenderableType]:
    parts = _one(reply["results"][-1]) if job_id else _all(reply["results"])
    if reply["tier"] == "database":
        stored = f"these were stored by {screen.when(reply['capturedUntil'])}" if reply["capturedUntil"] else ""
        parts.insert(1, screen.text(f"Prometheus gave no figures; {stored or 'none are stored'}.", "yellow"))
    return parts


def _all(jobs: list[Shape]) -> list[RenderableType]:
    if not jobs:
        return [screen.text("No GPU job that you may see is running.")]
    devices = {(job["cluster"], one["node"], device_name(one)) for job in jobs for one in job["devices"]}
    headings = ["JOB", "~USER", "~ACCOUNT", ">GPUS", ">UTIL", ">MEM", ">AVG", ">TIME", "~NODES", "~NAME"]
    rows = [
        [
            job["displayId"], job["userName"], job["account"], str(job["gpuCount"]),
            screen.utilization(job["utilization"]), screen.percent(job["memoryPct"]),
            screen.utilization(job["avgUtilization"]), screen.elapsed(job["start"]),
            ",".join(job["nodeNames"]), job["jobName"],
        ]
        for job in jobs
    ]  # fmt: skip
    if len({job["cluster"] for job in jobs}) > 1:
        headings.insert(1, "CLUSTER")
        for row, job in zip(rows, jobs, strict=True):
            row.insert(1, job["cluster"])
    return [screen.text(f"Running jobs: {len(jobs)}, devices: {len(devices)}", "bold"), screen.table(headings, rows)]


def _one(job: Shape) -> list[RenderableType]:
    rows = [
        [
            one["node"], device_name(one), screen.utilization(one["utilization"]), screen.percent(one["memoryPct"]),
            " ".join(filter(None, [one["model"], one["migProfile"], "(shared)" * one["isShared"]])),
        ]
        for one in job["devices"]
    ]  # fmt: skip
    if not rows:
        return [title(job), screen.text("No GPU has this job's label, so its use is unknown.")]
    return [title(job), screen.table(["NODE", "GPU", ">UTIL", ">MEM", "~MODEL"], rows)]
