"""Nodes in Chromium: what is unknown reads as unknown, by mouse, by keyboard and on a phone."""

import time

import pytest
from playwright.sync_api import expect

from gpustats.ledger.models import XidEvent
from tests.support import ledger
from tests.web.node_cluster import cluster, site  # noqa: F401
from tests.web.test_browser import PATIENCE, pytestmark, submit  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def page(live_server, signed_in, browser):
    context = browser.new_context(base_url=live_server.url, viewport={"width": 1440, "height": 900})
    context.set_default_timeout(PATIENCE)
    cookies = signed_in("admin").cookies
    context.add_cookies([{"name": name, "value": cookies[name].value, "url": live_server.url} for name in cookies])
    page = context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    context.close()
    assert errors == []


def tile(page, name):
    return page.get_by_role("button", name=f"{name}:")


def job_column(page):
    return page.locator("#devices tbody td:nth-child(3)")


def test_no_hooks_a_dead_exporter_and_a_stale_label_read_as_that(page, cluster):
    page.goto("/")
    expect(page.locator("#kpi-gpus")).to_have_text("4 of 12")
    expect(page.locator("#kpi-unknown")).to_have_text("5 unknown")

    page.goto("/nodes")
    expect(page.locator("#count")).to_contain_text("4 of 12 GPUs in use, and 5 unknown")
    expect(tile(page, "dev01").locator(".cells span")).to_have_text(["99", "?", "?"])
    expect(tile(page, "gpu07").locator(".cells .silent")).to_have_text(["77", "0", "0"])
    expect(tile(page, "gpu01").locator(".cells span")).to_have_text(["90", "0", "·", "!"])
    tile(page, "dev01").hover()
    expect(page.locator(".hover:visible")).to_contain_text("no job labels")
    expect(page.locator(".hover:visible")).to_contain_text("8800005")

    page.goto("/nodes/dev01")
    expect(job_column(page)).to_have_text(["Unknown"] * 3)
    expect(page.locator("#running [data-job]")).to_have_text(["8800005"])

    for name in ("GPU07", "gpu07.example.org"):
        page.goto(f"/nodes/{name}")
        expect(page.locator("#devices")).to_contain_text("Its exporter is sending no samples")
        expect(job_column(page)).to_have_text(["8800004 ana (last seen)", "Unknown", "Unknown"])
        expect(page.locator("#running [data-job]")).to_have_text(["8800004"])

    page.goto("/nodes/gpu01")
    expect(job_column(page)).to_have_text(["8800001 ana", "8800002 boris", "None", "Stale label 8800003"])
    expect(page.locator("#running [data-job]")).to_have_text(["8800001", "8800002"])


def test_the_idle_gpus_can_be_shown_alone_and_the_url_says_so(page, cluster):
    page.goto("/nodes")
    submit(page, page.get_by_role("link", name="Idle 1").click)
    page.get_by_label("Search").fill("gpu")
    submit(page, lambda: page.keyboard.press("Enter"))
    assert page.url.endswith("/nodes?search=gpu&show=idle")
    page.reload()
    expect(page.locator(".cells span")).to_have_text(["GPU 1"])
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    page.go_back()
    expect(page.locator(".cells span")).to_have_count(12)


def test_the_keyboard_takes_one_stop_a_node_and_gets_its_place_back_after_a_job(page, site):
    for number in range(1, 10):
        site.label(str(number), ledger.gpus(f"n{number}", 2), 50)
    site.capture()
    page.goto("/nodes")
    tile(page, "n1").focus()
    for number in range(2, 9):
        expect(page.locator(".hover:visible [data-job]")).to_have_count(2)
        page.keyboard.press("Tab")
        expect(tile(page, f"n{number}")).to_be_focused()

    columns = page.evaluate("getComputedStyle(document.querySelector('.nodes')).gridTemplateColumns.split(' ').length")
    moves = [("Home", 1), ("ArrowRight", 2), ("ArrowDown", 2 + columns), ("ArrowUp", 2), ("End", 9), ("ArrowLeft", 8)]
    for key, number in moves:
        page.keyboard.press(key)
        expect(tile(page, f"n{number}")).to_be_focused()

    link = page.locator("#node--n8 [data-job]").first
    page.keyboard.press("Enter")
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#job-detail")).to_be_visible()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.keyboard.press("Escape")
    expect(tile(page, "n8")).to_be_focused()
    expect(link).to_be_hidden()


def test_a_phone_shows_a_nodes_figures_and_only_its_new_xid_banners(page, cluster):
    for code, hours in ((48, 1), (79, 25)):
        XidEvent.objects.create(time=time.time() - hours * 3600, cluster="", node="gpu01", gpu="0", code=code)
    page.set_viewport_size({"width": 390, "height": 900})
    page.goto("/nodes/gpu01")
    for figure in ("90.0%", "50.0%"):
        expect(page.locator("#devices").get_by_role("cell", name=figure).first).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".notice", has_text="XID")).to_contain_text(["XID 48"])
    expect(page.locator(".notice", has_text="XID 79")).to_have_count(0)
    expect(page.locator("#earlier-xids")).to_contain_text("XID 79")
    for path in ("/nodes", "/nodes?show=unknown", "/nodes/dev01"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
