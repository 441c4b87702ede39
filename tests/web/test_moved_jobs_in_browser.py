"""In Chromium: what each leader sees of a job that changed its account, and a shard's wasted cost."""

import time
from datetime import date

import pytest
from playwright.sync_api import expect

from gpustats.access.models import Grant
from gpustats.ledger.models import Job, Price
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR
from tests.web.test_browser import PATIENCE, pytestmark  # noqa: F401
from tests.web.test_moved_jobs import store_moved_job


@pytest.fixture
def page_of(live_server, signed_in, browser):
    pages = []

    def open_page(name):
        context = browser.new_context(base_url=live_server.url, viewport={"width": 1440, "height": 900})
        context.set_default_timeout(PATIENCE)
        cookies = signed_in(name).cookies
        context.add_cookies([{"name": key, "value": cookies[key].value, "url": live_server.url} for key in cookies])
        pages.append(context.new_page())
        return pages[-1]

    yield open_page
    for page in pages:
        page.wait_for_load_state("networkidle")  # so that no request meets the emptied database
        page.context.close()


def cost_shown(page):
    return page.locator("#job-detail .kpis div", has=page.get_by_text("Cost", exact=True)).locator("dd")


def test_each_leader_sees_their_own_run_until_the_grant_ends(page_of):
    job = store_moved_job()
    cases = [("vera", "vision", "3.00", ("arts", "on late")), ("arturo", "arts", "12.00", ("vision", "early"))]
    for name, account, cost, hidden in cases:
        page = page_of(name)
        page.goto("/usage?by=account&from=7d")
        expect(page.locator("#usage tbody tr")).to_have_count(1)
        expect(page.locator("#usage tbody tr")).to_contain_text(cost)

        page.goto("/jobs")
        expect(page.locator(f"#row-{job.id}")).to_contain_text(account)
        page.locator(f"#job-{job.id}").click()
        expect(cost_shown(page).first).to_contain_text(cost)
        for word in hidden:
            expect(page.locator("body")).not_to_contain_text(word)

    assert page.goto("/api/gpu/report").json()["data"]["jobs"]
    Grant.objects.filter(user_name="arturo").delete()
    assert page.reload().json()["data"]["jobs"] == []


def test_a_shard_alone_on_its_card_wastes_a_part_of_its_cost(page_of, settings):
    settings.GRES_FRACTIONS = {"shard": 0.25}
    Price.objects.create(per_gpu_hour=1, since=date(2020, 1, 1))
    start = int(time.time()) // HOUR * HOUR - 4 * HOUR
    ledger.settle(publish([Run("1", ledger.gpus("a"), start, start + 2 * HOUR, 20)]), start, start + 3 * HOUR)
    ledger.record("1", start, start + 2 * HOUR, "a", "gres/shard=1")
    page = page_of("ana")
    page.goto(f"/jobs/{Job.objects.get().id}")
    expect(cost_shown(page)).to_contain_text(["0.50", "0.40"])
