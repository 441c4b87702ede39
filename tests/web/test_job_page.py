"""The job's page counts every run, and shows what is unknown as unknown."""

import re
import time

import pytest
from django.utils.html import strip_tags

from tests.support import ledger
from tests.support.cluster import Run, cut, overwrite, publish
from tests.web.test_pages import charts

START = int(time.time()) // 3600 * 3600 - 7200
GIB = 2**30


def store_requeued_job(second_node="a", second_gpu=0, outage=(0, 0)):
    """Ten minutes on a:0, ten in the queue, and ten more. It uses half an hour of CPU time, and then ten minutes."""
    second_device = ledger.gpus(second_node, 2)[second_gpu]
    runs = [
        Run("4", ledger.gpus("a"), START, START + 600, 90),
        Run("4", [second_device], START + 1200, START + 1800, 90),
    ]
    ledger.settle(cut(publish(runs), *outage), START, START + 3600)
    asked = {"cpus": 4, "requested_memory": 10 * GIB}
    first = {"submit": START - 60, "state": "REQUEUED", "cpu_seconds": 1800, "peak_memory": 8 * GIB}
    second = {"submit": START + 600, "cpu_seconds": 600, "peak_memory": GIB}
    ledger.record("4", START, START + 600, **asked, **first)
    ledger.record("4", START + 1200, START + 1800, second_node, **asked, **second)


def store_job_with_tensor_activity(ratio):
    series = publish([Run("4", ledger.gpus("a"), START, START + 600, 90)])
    ledger.settle(overwrite(series, "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", START, START + 600, ratio), START, START + 3600)


@pytest.fixture
def read_page(signed_in):
    return lambda: signed_in("admin").get("/job/4", follow=True).text


def tile(page, title):
    (inside,) = re.findall(rf"<dt>{title}</dt>(.*?)</div>", page, re.S)
    return " ".join(strip_tags(inside.replace("</dd>", " ")).split())


def gaps(page):
    """Each heat map row's explained gaps, in seconds from the start."""
    return {
        row["label"]: [(gap["label"], gap["start"] - START, gap["end"] - START) for gap in row["gaps"]]
        for row in charts(page)[0]["series"]
    }


def test_a_requeued_job_counts_all_its_runs_and_its_wait(read_page):
    store_requeued_job()
    page = read_page()
    assert tile(page, "CPU efficiency") == "50.0% 40 min of CPU time in 2 runs"
    assert tile(page, "Memory efficiency") == "80.0% of 10.0 GiB asked for"
    assert gaps(page) == {"a:0": [("waiting", 600, 1200)]}


def test_cpu_time_says_which_runs_it_lacks(read_page):
    store_requeued_job()
    ledger.record("4", START + 1200, None, submit=START + 600, cpu_seconds=None, seen_at=START + 1800)
    assert tile(read_page(), "CPU efficiency") == "75.0% 30 min of CPU time in 1 of 2 runs"


@pytest.mark.parametrize(("node", "gpu"), [("b", 0), ("a", 1)])
def test_a_gpu_of_another_run_is_not_held(read_page, node, gpu):
    store_requeued_job(node, gpu)
    assert gaps(read_page()) == {
        "a:0": [("waiting", 600, 1200), ("not held", 1200, 1800)],
        f"{node}:{gpu}": [("waiting", 600, 1200), ("not held", 0, 600)],
    }


def test_a_run_that_was_not_measured_stays_unmeasured(read_page):
    store_requeued_job(outage=(START + 1100, START + 1900))
    assert gaps(read_page()) == {"a:0": [("waiting", 600, 1200)]}


@pytest.mark.parametrize(("ratio", "shown"), [(0, "No tensor-core work"), (0.5, "≈ 156.0")])
def test_no_tensor_work_is_said_in_words(read_page, ratio, shown):
    store_job_with_tensor_activity(ratio)
    assert tile(read_page(), "Estimated TFLOPS").startswith(shown)


def test_unknown_tensor_work_is_not_none(read_page):
    ledger.settle(publish([Run("4", ledger.gpus("a"), START, START + 600, 90, all_metrics=False)]), START, START + 3600)
    page = read_page()
    assert "tensor-core" not in page and "User <b>unknown" in page


def test_a_job_that_was_never_measured_shows_dashes(read_page):
    ledger.record("4", START, START + 3600)
    page = read_page()
    assert tile(page, "GPU-hours") == "– of 1.00 allocated"
    assert tile(page, "Wasted GPU-hours") == "– – wholly idle"
    assert tile(page, "CPU efficiency") == "– not reported by Slurm"
    assert "for 0 s" not in page
