"""Timers, and a record of results against their limits."""

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlencode

from tests.support.product import PROGRAM, Product
from tests.support.services import LOCAL

missed: list[str] = []
# Run from a small process: a child of this one would inherit its high-water mark.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def in_turn(ours: Callable[[], object], baseline: Callable[[], object], rounds: int) -> tuple[float, float]:
    """Median times of two things, alternated so that noise hits both."""
    pairs = [(seconds(ours, 5), seconds(baseline, 5)) for _ in range(rounds)]
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)


def command(product: Product, *arguments: str) -> tuple[float, float]:
    """A command's seconds and peak MiB."""
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", PEAK, PROGRAM, *arguments], env=product.env, cwd=product.folder
    )
    return time.perf_counter() - began, int(peak) / 1024


def timed_tasks(product: Product, task: str, *moments: int) -> Iterator[dict[str, float]]:
    """Runs a periodic task as of each moment, in one new process, and yields what each run cost."""
    arguments = [sys.executable, "-P", str(Path(__file__).with_name("timed_tasks.py")), task, *map(str, moments)]
    env = product.env | {"DJANGO_SETTINGS_MODULE": "gpustats.settings"}
    with subprocess.Popen(arguments, env=env, cwd=product.folder, stdin=PIPE, stdout=PIPE, text=True) as process:
        for line in process.stdout or []:
            yield json.loads(line) | {"peak_mib": peak_mib(process.pid)}
            print(file=process.stdin, flush=True)
    assert process.returncode == 0, f"{task} failed"


def peak_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def ask(url: str, expression: str, at: float | None = None) -> None:
    """The baseline: fetch and decode the JSON, doing nothing with it."""
    json.load(LOCAL.open(f"{url}/api/v1/query", urlencode({"query": expression, "time": at or time.time()}).encode()))


def post_capture(product: Product) -> None:
    status, body = product.request("/api/gpu", post=True)
    assert status == 200, body


def record(name: str, value: float, limit: float | None = None, detail: str = "") -> None:
    verdict = "" if limit is None else f"limit {limit:g}{'' if value <= limit else ', MISSED'}"
    print(f"{name:52}{value:10.2f}  {verdict:20}{detail}", flush=True)
    if limit is not None and value > limit:
        missed.append(name)


def compare(name: str, ours: float, baseline: float, limit: float | None) -> None:
    record(name, ours / baseline, limit, f"{ours * 1000:.1f} ms against {baseline * 1000:.1f} ms")
