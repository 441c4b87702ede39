"""GPU Analysis in Chromium: its controls, its URL, its rows and its CSV agree."""

import csv

import pytest
from playwright.sync_api import expect

from gpustats.ledger.models import Finding
from tests.web.test_browser import PATIENCE, listed, number, pytestmark, submit  # noqa: F401


@pytest.fixture
def page(live_server, jobs, signed_in, browser):
    context = browser.new_context(base_url=live_server.url, viewport={"width": 1440, "height": 900})
    context.set_default_timeout(PATIENCE)
    cookies = signed_in("admin").cookies
    context.add_cookies([{"name": name, "value": cookies[name].value, "url": live_server.url} for name in cookies])
    page = context.new_page()
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(str(error)))
    yield page
    page.wait_for_load_state("networkidle")  # so that no request meets the emptied database
    context.close()
    assert script_errors == []


def field(page, name):
    return page.locator(f".filters [name={name}]")


def press_filter(page):
    submit(page, page.get_by_role("button", name="Filter").click)


def download(page):
    with page.expect_download() as waiting:
        page.get_by_role("link", name="Download CSV").click()
    return waiting.value


def ids_in_csv(page):
    return [int(row["id"]) for row in csv.DictReader(download(page).path().read_text("utf-8-sig").splitlines())]


def test_a_mistake_is_answered_beside_its_field(page, jobs):
    page.goto("/jobs?user=ANA")
    field(page, "search").fill(" ")
    field(page, "from").fill("yesterday")
    field(page, "job_id").fill("abc")
    press_filter(page)
    expect(field(page, "from")).to_have_accessible_description(
        "'yesterday' is not a time such as 2026-03-01, 2026-03-01T12:00:00Z or 7d."
    )
    expect(page.locator("#error-job_id")).to_contain_text("'abc' is not a job id")
    expect(field(page, "from")).to_have_value("yesterday")

    field(page, "job_id").fill("")
    field(page, "from").fill("2026-03-02")
    field(page, "to").fill("2026-03-01")
    press_filter(page)
    expect(field(page, "from")).to_have_accessible_description("It is later than To.")

    field(page, "from").fill("")
    field(page, "to").fill("")
    press_filter(page)
    assert page.url.endswith("/jobs?user=ANA") and listed(page) == [jobs["ana"]]


def test_back_reload_and_the_csv_agree_with_the_controls(page, jobs):
    page.goto("/jobs/")
    field(page, "search").fill("boris")
    submit(page, field(page, "underutilized").click)
    submit(page, lambda: field(page, "running").select_option("false"))
    assert page.url.endswith("/jobs?search=boris&running=false&underutilized=true")
    assert set(listed(page)) <= {jobs["boris"]}
    for move, search, rows in [
        (page.go_back, "boris", [jobs["boris"]]),
        (page.go_back, "", list(jobs.values())),
        (page.reload, "", list(jobs.values())),
        (page.go_forward, "boris", [jobs["boris"]]),
    ]:
        move()
        assert sorted(listed(page)) == sorted(rows) and ids_in_csv(page) == listed(page)
        assert field(page, "search").input_value() == search
        assert field(page, "underutilized").is_checked() == bool(search)
        assert field(page, "running").input_value() == ""


def test_filtering_keeps_what_a_link_gave(page, jobs, settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    page.goto("/jobs?account=physics&account=biology&from=2020-03-01T18:30:00Z&to=2199-01-01T06:00:07Z&acount=x")
    expect(page.locator("main .notice")).to_contain_text("Did you mean 'account'?")
    dates = page.locator("#range").inner_text()
    assert "2020-03-02 00:00 to 2199-01-01 11:30:07 (Asia/Kolkata)" in dates
    press_filter(page)
    assert sorted(listed(page)) == sorted([jobs["ana"], jobs["boris"]])
    assert page.locator("#range").inner_text() == dates

    saved = download(page)
    assert saved.suggested_filename == "jobs_2020-03-02_to_2199-01-01T1130_account-physics+biology.csv"
    assert saved.path().read_bytes().startswith(b"\xef\xbb\xbfid,")

    offered = field(page, "account").first.evaluate("box => [...box.list.options].map(option => option.value)")
    assert offered == ["biology", "geology", "physics"]
    field(page, "account").first.fill("")
    press_filter(page)
    assert listed(page) == [jobs["boris"]]


def test_back_does_not_reopen_closed_jobs_and_the_focus_returns(page, jobs, live_server):
    page.goto("/jobs?search=work")
    page.goto("/jobs")
    modal = page.get_by_role("dialog")
    for our_id in jobs.values():
        link = page.locator(f"#job-{our_id}")
        link.dispatch_event("click")  # as in Safari, where a click does not focus a link
        expect(modal.locator("h1")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page).to_have_url(f"{live_server.url}/jobs")
        expect(link).to_be_focused()
    page.go_back()
    expect(page).to_have_url(f"{live_server.url}/jobs?search=work")

    page.go_forward()
    page.locator(f"#job-{jobs['ana']}").click()
    expect(modal.locator("h1")).to_be_visible()
    page.reload()
    expect(modal.locator("h1")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{live_server.url}/jobs")
    page.go_back()
    expect(page).to_have_url(f"{live_server.url}/jobs?search=work")

    page.goto(f"/jobs?job={jobs['ana']}")  # as from a mail, with no list behind it
    expect(modal.locator("h1")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(f"{live_server.url}/jobs")
    expect(page.locator(f"#job-{jobs['ana']}")).to_be_focused()
    page.go_back()
    expect(page).to_have_url(f"{live_server.url}/jobs?search=work")


def test_a_recoverable_figure_of_the_overview_leads_to_rows_that_add_up_to_it(page, jobs):
    Finding.objects.all().delete()
    for user, code, seconds in [("ana", "stalls", 360), ("ana", "idle-end", 540), ("boris", "stalls", 720)]:
        Finding.objects.create(job_id=jobs[user], code=code, gpu_seconds=seconds)
    for label, hours, rows in [("Repeated waits", 0.3, [0.2, 0.1]), ("ana", 0.25, [0.25])]:
        page.goto("/")
        ranked = page.locator(".ranking li", has=page.get_by_role("link", name=label, exact=True))
        assert number(ranked.locator(".number")) == hours
        submit(page, ranked.get_by_role("link").click)
        assert [number(cell) for cell in page.locator("td.recoverable").all()] == rows
        assert number(page.locator("#total")) == hours
