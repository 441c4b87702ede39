"""Overview and Usage in Chromium: ranges are kept, and each link leads to rows that add up."""

import csv

import pytest
from playwright.sync_api import expect

from tests.web.history import clock, history  # noqa: F401
from tests.web.test_browser import PATIENCE, number, pytestmark, submit  # noqa: F401

ROUNDING = 0.051  # of a figure with one decimal


@pytest.fixture
def page(live_server, history, signed_in, browser):  # noqa: F811
    context = browser.new_context(base_url=live_server.url, viewport={"width": 1440, "height": 900})
    context.set_default_timeout(PATIENCE)
    cookies = signed_in("admin").cookies
    context.add_cookies([{"name": name, "value": cookies[name].value, "url": live_server.url} for name in cookies])
    yield context.new_page()
    context.close()


def click(page, name, role="link"):
    submit(page, page.get_by_role(role, name=name, exact=True).click)


def dates(page):
    return page.locator("#range-dates").inner_text()


def field(page, name):
    return page.locator(f".dates [name={name}]")


def figures(row):
    """A row of Usage, without its name."""
    return row.locator("td").all_inner_texts()[1:]


def total(page):
    return figures(page.locator("#usage tfoot tr"))


def column(page, table, heading):
    """The known figures under a heading."""
    headings = [text.strip() for text in page.locator(f"{table} thead th").all_inner_texts()]
    cells = page.locator(f"{table} tbody td:nth-child({headings.index(heading) + 1})").all()
    return [number(cell) for cell in cells if not cell.inner_text().startswith("–")]


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize(
    ("zone", "seconds_earlier", "preset", "expected"),
    [
        ("Asia/Kolkata", 0, "7 days", "2025-10-28 to 2025-11-03"),
        ("Asia/Kolkata", 0, "24 hours", "2025-11-02 18:04 to 2025-11-03 18:04"),
        ("America/New_York", 6 * 3600, "24 hours", "2025-11-02 01:34-05:00 to 2025-11-03 01:34"),
    ],
)
def test_a_drill_down_and_show_keep_the_range(page, clock, settings, zone, seconds_earlier, preset, expected):  # noqa: F811
    settings.TIME_ZONE = zone
    clock.now -= seconds_earlier
    page.goto("/usage")
    click(page, preset)
    click(page, "Show", "button")
    expect(page.get_by_role("link", name=preset, exact=True)).to_have_attribute("aria-current", "true")
    assert dates(page) == expected
    clicked = figures(page.locator("#usage tbody tr", has_text="nlp"))

    clock.now += 24 * 3600
    click(page, "nlp")
    assert (dates(page), total(page)) == (expected, clicked)
    click(page, "Show", "button")
    assert (dates(page), total(page)) == (expected, clicked)
    assert f"{field(page, 'from').input_value()} to {field(page, 'to').input_value()}" == expected
    assert sum(float(row["cost"]) for row in downloaded(page)) == pytest.approx(number(page.locator("#usage-cost")))


def test_each_link_of_the_overview_leads_to_rows_that_add_up(page):
    page.goto("/?range=1h")
    shown_dates = dates(page)
    rankings = page.locator(".ranking li")
    assert rankings.count() == 8
    for index in range(rankings.count()):
        clicked = number(rankings.nth(index).locator(".number"))
        submit(page, rankings.nth(index).locator("a").click)
        if "/usage" in page.url:
            assert dates(page) == shown_dates
            rows, shown_total = column(page, "#usage", "Wasted"), number(page.locator("#usage tfoot td").nth(5))
        else:
            rows, shown_total = column(page, ".jobs", "Recoverable"), number(page.locator("#total"))
        assert shown_total == clicked and sum(rows) == pytest.approx(clicked, abs=ROUNDING), page.url
        page.go_back()

    underutilized = number(page.locator("#kpi-underutilized"))
    submit(page, page.get_by_role("link", name="on average").click)
    assert page.locator("[data-job]").count() == underutilized == 2
    page.go_back()

    leading = page.locator("[data-job]").all_inner_texts()
    assert leading == ["1", "4", "2"]  # not the healthy job 3
    click(page, "All jobs with findings")
    assert page.locator("[data-job]").all_inner_texts() == leading


def test_each_row_of_usage_leads_to_jobs_that_add_up(page):
    page.goto("/usage?from=2025-11-02T11:30&to=2025-11-03T11:45")
    whole = total(page)
    for group in ("Account", "User", "Partition", "GPU model"):
        click(page, group)
        assert total(page) == whole
        rows = page.locator("#usage tbody tr")
        assert rows.count() > 1
        for index in range(rows.count()):
            clicked = figures(rows.nth(index))
            submit(page, rows.nth(index).locator("a").click)
            assert total(page) == clicked, page.url
            measured = number(page.locator("#usage tfoot td").nth(3))
            assert sum(column(page, "#usage", "Measured")) == pytest.approx(measured, abs=ROUNDING)
            page.go_back()

    click(page, "Account")
    click(page, "nlp")
    job_ids = page.locator("[data-job]").all_inner_texts()
    click(page, "These jobs, whole, in GPU Analysis")
    assert sorted(page.locator("[data-job]").all_inner_texts()) == sorted(job_ids) == ["1", "2", "5"]
    page.go_back()
    click(page, "Show all")
    assert total(page) == whole


def test_usage_of_a_node_says_that_it_counts_whole_jobs(page):
    page.goto("/usage?node=gpu01&range=today")
    assert total(page)[1] == "2.00\xa0GPU-h"
    expect(page.locator("#node-share")).to_contain_text("whole jobs")
    assert number(page.locator("#node-share b")) == pytest.approx(1, abs=0.011)
    click(page, "Show each node's own share")
    assert figures(page.locator("#usage tbody tr", has_text="gpu01"))[1] == "1.00\xa0GPU-h"


@pytest.mark.parametrize("path", ["/", "/usage"])
def test_a_mistake_can_be_corrected_and_back_restores_the_controls(page, path):
    page.goto(f"{path}?from=yesterday&to=2025-11-02")
    expect(field(page, "from")).to_have_value("yesterday")
    expect(field(page, "from")).to_have_accessible_description(
        "'yesterday' is not a time such as 2026-03-01, 2026-03-01T12:00:00Z or 7d."
    )
    field(page, "from").fill("2025-11-03")
    click(page, "Show", "button")
    expect(page.locator("#from-error")).to_be_visible()
    field(page, "from").fill("2025-11-01")
    click(page, "Show", "button")
    field(page, "to").fill("2025-11-03")
    click(page, "Show", "button")
    assert dates(page) == "2025-11-01 to 2025-11-03"
    for step in (page.go_back, page.reload):
        step()
        expect(field(page, "to")).to_have_value("2025-11-02")
        assert dates(page) == "2025-11-01 to 2025-11-02"

    click(page, "Last month")
    assert dates(page) == "2025-10-01 to 2025-10-31"
    page.goto(f"{path}?from=2024-01-01&to=2024-01-31")
    expect(page.locator(".kpis .waste")).to_have_text("Wasted GPU-hours–")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{path}?from=2025-11-02T01:30&to=yesterday")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
