"""Chromium on the demo cluster."""

import csv
import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.chromium import CHROMIUM
from tests.support.demo import demo

pytestmark = pytest.mark.skipif(not CHROMIUM and os.environ.get("CI") != "true", reason="Chromium is not installed")
PATIENCE = 120_000  # ms
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def site():
    with demo(hours=4) as running:
        yield running


@pytest.fixture
def visit(site, browser):
    """Signs in on the way to a page. A console error or a request to another site fails the test."""
    faults = []

    def open_page(path, name="admin", width=1440, height=700, expected="^$", **options):
        context = browser.new_context(base_url=site.url, viewport={"width": width, "height": height}, **options)
        context.set_default_timeout(PATIENCE)
        context.route(lambda url: not url.startswith(site.url), lambda to: (faults.append(to.request.url), to.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: m.type == "error" and not re.search(expected, m.text) and faults.append(m.text))
        page.goto(path)
        page.get_by_label("User name").fill(name)
        page.get_by_label("Password").fill(site.password)
        submit(page, page.get_by_role("button", name="Sign in").click)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def submit(page, action):
    with page.expect_navigation():
        action()


def listed(page):
    return page.locator("table.jobs [data-job]").evaluate_all("links => links.map(link => +link.dataset.job)")


def from_api(site, query):
    return [job["id"] for job in site.get(f"/api/v1/jobs?limit=50&{query}")["results"]]


def agree(page, site, query):
    """Capture goes on meanwhile, so the page counts if the API says the same before and after it."""
    while True:
        before = from_api(site, query)
        page.reload()
        if before == from_api(site, query):
            assert listed(page) == before != []
            return


def number(locator):
    return float(re.search(r"[\d,.]+", locator.inner_text())[0].replace(",", ""))


def refresh(page, selector, change=lambda text: text):
    """Has the server's next answer for an element changed on the way, and waits until it is shown."""
    url = page.evaluate("s => new URL(document.querySelector(s).getAttribute('hx-get'), location).href", selector)
    page.route(
        lambda to: to == url, lambda to: to.fulfill(response=(got := to.fetch()), body=change(got.text())), times=1
    )
    page.evaluate(
        """selector => new Promise(done => {
            const element = document.querySelector(selector);
            element.addEventListener("htmx:afterSettle", event => event.target === element && setTimeout(done));
            element.dispatchEvent(new Event("refresh"));
        })""",
        selector,
    )


def longest(site, running):
    return site.get(f"/api/v1/jobs?running={running}&ordering=-gpuHours&limit=1")["results"][0]


def test_jobs_are_sorted_filtered_and_searched_as_by_the_api(site, visit):
    page = visit("/jobs")
    agree(page, site, "ordering=-wastedGpuHours")
    for ordering in ("-gpuCount", "gpuCount"):
        submit(page, page.get_by_role("link", name=re.compile("^GPUs")).click)
        agree(page, site, f"ordering={ordering}")
    submit(page, page.get_by_label("Underutilized").click)
    assert page.url == f"{site.url}/jobs?underutilized=true&ordering=gpuCount"
    agree(page, site, "ordering=gpuCount&underutilized=true")
    page.get_by_label("Search").fill("gpu07")
    submit(page, lambda: page.keyboard.press("Enter"))
    agree(page, site, "ordering=gpuCount&underutilized=true&search=gpu07")


def test_pages_of_jobs_follow_on(site, visit):
    page = visit("/jobs?ordering=start")
    first = listed(page)
    submit(page, page.get_by_role("link", name="Next").click)
    assert listed(page)[0] not in first and page.locator("#count").inner_text().startswith("51–")
    submit(page, page.get_by_role("link", name="Previous").click)
    assert page.locator("#count").inner_text().startswith("1–50")


def test_a_researcher_finds_their_own_jobs_and_downloads_them(site, visit):
    page = visit("/", "user01")
    submit(page, page.get_by_role("link", name="All jobs").click)
    agree(page, site, "user=user01&ordering=-wastedGpuHours")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert {row["userName"] for row in rows} == {"user01"}
    assert set(listed(page)) <= {int(row["id"]) for row in rows}
    submit(page, page.get_by_role("button", name="Sign out").click)
    assert page.request.get("/api/v1/jobs").status == 401


def test_the_open_job_is_in_the_url(site, visit):
    job = longest(site, "false")
    page = visit(f"/jobs?job_id={job['jobId']}")
    start, link, modal = page.url, page.locator(f"#job-{job['id']}"), page.get_by_role("dialog")
    opened = f"{start}&job={job['id']}"
    for action, is_open in [
        (link.click, True),
        (page.go_back, False),
        (page.go_forward, True),
        (page.reload, True),
        (lambda: page.keyboard.press("Escape"), False),
        (link.click, True),
        (lambda: page.mouse.click(20, 300), False),
        (link.click, True),
        (page.get_by_role("button", name="Close").click, False),
    ]:
        action()
        expect(page).to_have_url(opened if is_open else start)
        expect(modal.locator("h1")).to_contain_text(job["displayId"]) if is_open else expect(modal).to_be_hidden()
    expect(link).to_be_focused()


def test_the_modal_says_why_it_has_no_job(site, visit):
    page = visit("/jobs?job=99999999", expected="404|ERR_FAILED|htmx:")
    expect(page.get_by_role("dialog")).to_contain_text("There is no such job")
    page.keyboard.press("Escape")
    page.route("**/jobs/*", lambda to: to.abort())
    page.locator("[data-job]").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("The server is not answering")


def test_a_job_shows_the_figures_of_the_api_and_one_cursor(site, visit):
    job = site.get("/api/v1/jobs?running=false&node=gpu06&ordering=-gpuHours")["results"][0]
    page = visit(f"/job/{job['jobId']}", height=2400)
    for name, field in (("utilization", "avgUtilization"), ("hours", "gpuHours"), ("wasted", "wastedGpuHours")):
        assert number(page.locator(f"#job-{name}")) == pytest.approx(job["totals"][field], abs=0.051)
    for text in ("ScratchAlmostFull", "CPU load", "Host memory", "NFS throughput", "NFS latency"):
        expect(page.locator("#hosts")).to_contain_text(text)
    page.locator(".u-over").first.hover()
    expect(page.locator(".readout")).to_contain_text("gpu06:")
    expect(page.locator("figure", has_text="Temperature").locator(".u-value").nth(1)).to_contain_text("°C")


def test_the_overview_and_usage_show_the_figures_of_the_api(site, visit):
    hour = site.get("/api/v1/capacity?from=3h")["total"]["start"][:13]
    period = f"from={hour}:00:00Z&to={hour}:59:00Z"
    (total,) = site.get(f"/api/v1/usage?by=cluster&{period}")["results"]
    page = visit(f"/?{period}")
    assert number(page.locator("#kpi-utilization")) == pytest.approx(total["avgUtilization"], abs=0.11)
    assert number(page.locator("#kpi-wasted")) == pytest.approx(total["wastedGpuHours"], abs=0.051)
    page.goto(f"/usage?{period}")
    assert number(page.locator("#usage-wasted")) == pytest.approx(total["wastedGpuHours"], abs=0.051)
    top, cells = site.get(f"/api/v1/usage?{period}")["results"][0], page.locator("table:not(.u-legend) td")
    assert number(cells.nth(3)) == pytest.approx(top["gpuHours"], abs=0.051)
    submit(page, cells.first.get_by_role("link", name=top["key"]).click)
    expect(page.locator("[data-job]")).to_have_count(top["jobs"])


def test_a_node_card_opens_by_mouse_and_keyboard_and_outlasts_a_refresh(visit):
    page = visit("/nodes")
    node = page.locator(".node", has=page.get_by_role("button", name="gpu05"))
    card = node.locator(".hover")
    node.hover()
    expect(card.locator("tbody tr")).to_have_count(8)
    expect(card).to_be_visible()
    page.mouse.move(0, 0)
    expect(card).to_be_hidden()
    node.locator(".tile").focus()
    more = card.get_by_role("link", name="More about")
    more.focus()
    with page.expect_response("**/node-cards/gpu05*"):
        refresh(page, "#live")
    expect(more).to_be_focused()
    page.keyboard.press("Escape")
    refresh(page, "#live")
    expect(card).to_be_hidden()


def test_a_node_card_opens_by_touch(visit):
    page = visit("/nodes", width=390, has_touch=True, is_mobile=True)
    page.get_by_role("button", name="gpu01").tap()
    expect(page.locator(".hover:visible")).to_be_in_viewport(ratio=0.99)
    submit(page, page.get_by_role("link", name="More about gpu01").tap)
    expect(page.locator("h1")).to_contain_text("gpu01")


def test_a_refresh_keeps_scroll_focus_and_the_modal(visit):
    page = visit("/jobs?ordering=start", width=800)
    link = page.locator(f"#job-{listed(page)[30]}")
    link.focus()
    page.evaluate("document.querySelector('.scroll').scrollLeft = 15")
    position = "[scrollY, document.querySelector('.scroll').scrollLeft]"
    before = page.evaluate(position)
    refresh(page, "#live", lambda text: text.replace("1–50", "Fresh"))
    expect(page.locator("#count")).to_contain_text("Fresh")
    expect(link).to_be_focused()
    assert page.evaluate(position) == before and all(before)
    page.keyboard.press("Enter")
    expect(page.locator("#job-detail")).to_be_visible()
    refresh(page, "#live")
    expect(page.locator("#job-detail")).to_be_visible()


def test_a_refresh_redraws_a_job_in_place_also_once_it_has_ended(site, visit):
    page = visit(f"/jobs?job={longest(site, 'true')['id']}")
    expect(page.locator("#hosts canvas").first).to_be_visible()
    modal, count = page.get_by_role("dialog"), page.locator("canvas").count()
    bottom = modal.evaluate("modal => { modal.scrollTop = modal.scrollHeight; return modal.scrollTop }")
    refresh(page, "#job-detail", lambda text: text.replace("&quot;label&quot;:&quot;", "&quot;label&quot;:&quot;~"))
    expect(page.locator(".u-label", has_text="~").first).to_be_attached()
    assert modal.evaluate("modal => modal.scrollTop") == pytest.approx(bottom, abs=60)
    ended = page.request.get(f"/jobs/{longest(site, 'false')['id']}", headers={"HX-Request": "true"}).text()
    assert page.locator("canvas").count() == count
    refresh(page, "#job-detail", lambda _: ended)
    refresh(page, "#job-detail")
    expect(page.locator("#job-detail")).to_have_count(1)


@pytest.mark.parametrize(("scheme", "width"), [("light", 390), ("dark", 1440)])
def test_no_page_is_wider_than_the_window(site, visit, scheme, width):
    page = visit("/", width=width, color_scheme=scheme)
    for path in ("/", "/jobs", f"/jobs/{longest(site, 'false')['id']}", "/nodes", "/nodes/mig01", "/usage", "/status"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    page.get_by_role("button", name="Switch between").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark" if scheme == "light" else "light")


def test_the_admin_works_under_the_content_security_policy(visit):
    page = visit("/admin/")
    for kind, fields in {
        "auth/user": {"username": "leader", "password1": "a-long-secret", "password2": "a-long-secret"},
        "access/grant": {"user_name": "leader", "account": "physics"},
        "ledger/price": {"model": "Prototype", "since": "2099-01-01", "per_gpu_hour": "2"},
    }.items():
        page.goto(f"/admin/{kind}/add/")
        for name, value in fields.items():
            page.fill(f"[name={name}]", value)
        for outcome in ("added", "changed"):
            submit(page, page.locator("[name=_continue]").click)
            expect(page.locator(".messagelist")).to_contain_text(f"was {outcome} successfully")
    page.goto("/admin/access/token/add/")
    page.fill("[name=name]", "portal")
    page.select_option("[name=role]", "viewer")
    submit(page, page.locator("[name=_save]").click)
    expect(page.locator("code")).to_contain_text("gst_")
    page.goto("/admin/admin/logentry/")
    expect(page.locator("#result_list tbody tr")).to_have_count(7)
