"""A Prometheus that hangs or drips holds up the first requests only."""

import threading
import time
from urllib.parse import unquote

import pytest

from tests.support.running import running_jobs
from tests.support.services import LOCAL, prometheus, wait_until, write
from tests.support.stand_in import stand_in

ROUTES = ["/api/gpu?job_id=101", "/api/gpu/node?name=g001", "/api/gpu/report?job_id=101"]


@pytest.fixture(scope="module")
def live():
    with prometheus() as url:
        write(url, running_jobs())
        yield url


@pytest.mark.parametrize("fault", ["hangs", "drips"])
def test_requests_stop_asking_until_it_is_back(install, live, fault):
    is_back, probes, questions = threading.Event(), [], []

    def drip(body):
        while not is_back.is_set():
            yield b" "
            time.sleep(0.1)
        yield body

    def answer(request, _):
        (probes if "vector(1)" in unquote(request.path) else questions).append(request.path)
        if fault == "hangs":
            is_back.wait()
        return 200, drip(LOCAL.open(live + request.path).read())

    def tier(route):
        body = product.get(route)
        return body.get("tier") or body["data"]["tier"]

    product = install("sqlite", PROMETHEUS_URL=live)
    product.run("capture")
    with stand_in(answer) as url, product.serving(PROMETHEUS_URL=url):
        try:
            wait_until(lambda: tier(ROUTES[0]) == "database" and probes, "the fault is noticed")
            asked = len(questions)
            assert asked <= 6
            assert {tier(route) for route in ROUTES * 10} == {"database"}
            assert len(questions) == asked
        finally:
            is_back.set()
        wait_until(lambda: {tier(route) for route in ROUTES} == {"direct"}, "Prometheus answers again")
