"""From 1,024 to 10,240 GPUs."""

import time

from benchmarks.timing import command, compare, post_capture, record, seconds
from tests.support.product import HOUR, installed
from tests.support.services import prometheus
from tests.support.workload import load, simulate


def run() -> None:
    (small_first, _, small_minute), (first, peak, minute) = measure(1024), measure(10_240)
    compare("first capture, of an hour of samples", first, small_first, 12)
    compare("capture of one minute", minute, small_minute, 12)
    record("first capture at 10,240 GPUs, peak MiB", peak, 1024)


def measure(gpus: int) -> tuple[float, float, float]:
    # Loading takes a while, so the samples lead up to a time at which it is done.
    now = int(time.time()) + gpus // 100
    runs = simulate(gpus, now - HOUR, now + 400, seed=3)
    with prometheus() as url, installed(url, "postgres") as product:
        load(url, runs, now - HOUR, now + 400)
        time.sleep(max(now - time.time(), 0))
        first, peak = command(product, "capture")
        with product.serving():
            product.run("capture")
            time.sleep(60)
            return first, peak, seconds(lambda: post_capture(product))
