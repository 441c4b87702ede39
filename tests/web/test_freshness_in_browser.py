"""Chromium on the notice, the job's page and Status."""

import re
import time

import pytest
from django.core.cache import cache
from playwright.sync_api import expect

from gpustats.ledger import lock
from gpustats.ledger.ingest import capture
from gpustats.ledger.models import Job
from gpustats.telemetry.client import PrometheusError
from gpustats.web.templatetags.figures import when
from tests.support import ledger, services
from tests.support.cluster import Run, publish
from tests.web import test_browser
from tests.web.test_browser import PATIENCE, refresh
from tests.web.test_job_page import store_job_with_tensor_activity, store_requeued_job

pytestmark = test_browser.pytestmark


@pytest.fixture
def visit(live_server, browser, signed_in, settings):
    faults = []

    def open_page(path, name="admin", width=1440, **options):
        context = browser.new_context(base_url=live_server.url, viewport={"width": width, "height": 900}, **options)
        context.set_default_timeout(PATIENCE)
        session = signed_in(name).cookies[settings.SESSION_COOKIE_NAME]
        context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(path)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def expect_line(page):
    expect(page.locator(".freshness:visible")).to_have_text(f"Figures up to {when(lock.state().cursor)}.")
    expect(page.locator(".notice:visible", has_text=re.compile("Prometheus|capture", re.I))).to_have_count(0)


def expect_notice(page):
    notice = page.locator(".notice:visible", has_text=re.compile("Prometheus|capture", re.I))
    expect(notice).to_have_count(1)
    expect(notice).to_contain_text(
        f"Prometheus cannot be read. Stored GPU figures are from {when(lock.state().cursor)}."
    )


def test_every_page_tells_of_a_prometheus_that_stops_and_starts_again(visit, settings):
    now = int(time.time())
    with services.prometheus() as url:
        settings.PROMETHEUS_URL = url
        # The samples go on for half an hour, however long the test takes.
        services.write(url, publish([Run("7", ledger.gpus("n1"), now - 1200, now + 1800, 80)]))
        capture.capture()
        ledger.record("7", now - 1200, None, "n1", seen_at=now)
        job_id = Job.objects.get().id
        paths = ["/", "/jobs", f"/jobs/{job_id}", "/nodes", "/nodes/n1", "/usage", "/status", "/password"]
        page = visit("/password")
        listing = visit("/jobs", "ana")
        modal = visit(f"/jobs?job={job_id}", "ana")
        expect(modal.locator("#job-detail")).to_be_visible()

        def check_all(check):
            cache.clear()
            for path in paths:
                page.goto(path)
                check(page)
            refresh(listing, "#live")
            check(listing)
            refresh(modal, "#job-detail")
            check(modal)

        check_all(expect_line)
        with services.down(url):
            with pytest.raises(PrometheusError):
                capture.capture()
            check_all(expect_notice)
            address = url.removeprefix("http://")
            assert address in page.content()
            assert address not in listing.content() + modal.content()
        capture.capture()
        check_all(expect_line)


def test_a_requeued_job_shows_all_its_cpu_time_and_its_wait(visit):
    store_requeued_job("b")
    page = visit("/job/4")
    expect(page.locator(".kpis")).to_contain_text("40 min of CPU time in 2 runs")
    heat = page.locator(".u-over").first
    box = heat.bounding_box()
    for across, text in ((0.15, "90%"), (0.5, "waiting"), (0.85, "not held")):
        heat.hover(position={"x": box["width"] * across, "y": box["height"] / 4})
        expect(page.locator(".readout")).to_contain_text(text)


def test_a_busy_job_with_no_tensor_work_says_so(visit):
    store_job_with_tensor_activity(0)
    page = visit("/job/4", width=390, color_scheme="dark")
    expect(page.locator(".kpis")).to_contain_text("No tensor-core work")


BROKEN_NAMES = """() => {
    const names = {whole: [], broken: []};
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const match of texts.currentNode.data.matchAll(/[A-Z]+(_[A-Z0-9]+)+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, match.index);
            range.setEnd(texts.currentNode, match.index + match[0].length);
            const boxes = range.getClientRects();
            names[boxes.length === 1 && boxes[0].right <= innerWidth ? "whole" : "broken"].push(match[0]);
        }
    }
    return names;
}"""


def test_on_a_phone_status_shows_each_setting_name_whole(visit, settings):
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{services.free_port()}"
    with pytest.raises(PrometheusError):
        capture.capture()
    page = visit("/status", width=390)
    expect(page.get_by_text("No Slurm source is set")).to_be_visible()
    names = page.evaluate(BROKEN_NAMES)
    assert names["broken"] == []
    assert {"PROMETHEUS_URL", "GPUSTATS_SLURM_SOURCE", "NEXT_PUBLIC_ENABLE_GPU_UTILIZATION"} <= set(names["whole"])
