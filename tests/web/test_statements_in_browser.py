"""In Chromium: a month is closed, a statement printed, and a dispute settled with a refund."""

import re

from playwright.sync_api import expect

from tests.web.test_browser import pytestmark  # noqa: F401
from tests.web.test_moved_jobs_in_browser import page_of  # noqa: F401
from tests.web.test_statement_pages import entered, march  # noqa: F401


def test_from_the_menu_to_a_printed_statement_and_a_refund(page_of, march):  # noqa: F811
    page = page_of("admin")
    page.goto("/jobs")
    for name in ("Billing", "March 2025", "Close the month"):
        page.get_by_role("link", name=name).click()
    page.get_by_role("button", name="Close March 2025 for good").click()
    page.get_by_role("link", name="biology").click()
    expect(page.locator("#total")).to_have_text("30.00 USD")

    page.emulate_media(media="print", color_scheme="dark")
    expect(page.get_by_role("navigation")).to_have_count(0)
    expect(page.locator("body")).to_have_css("color", "rgb(23, 32, 43)")  # the light theme's ink
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1
    page.emulate_media(media="screen")

    page.locator(".lines a").click()
    page.get_by_role("link", name="3", exact=True).click()
    page.locator("#modal").get_by_role("link", name="Refund").click()
    page.get_by_label("Reason").fill("The node was faulty")
    page.get_by_role("button", name="Refund 10.00 USD").click()
    expect(page.locator("#pending")).to_contain_text("The node was faulty (refund of job 3)")
    assert entered() == [("biology", -1000)]

    page.set_viewport_size({"width": 390, "height": 800})
    for path in ("", "/2025-03", "/2025-03?account=science", "/2025-03/jobs", "/refund?node=n2"):
        page.goto(f"/statements{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
