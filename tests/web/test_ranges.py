"""The ranges and totals of Overview and Usage."""

import html
import re
from datetime import datetime

import pytest

from gpustats.ledger.models import Price
from gpustats.ledger.usage import rollups
from gpustats.lib import times
from gpustats.web import ranges
from gpustats.web.views import usage as usage_view
from tests.support import ledger
from tests.web.history import NOW, clock, history  # noqa: F401

pytestmark = pytest.mark.usefixtures("clock")
with_history = pytest.mark.usefixtures("history")


def text_of(page, pattern):
    markup = re.search(pattern, page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def total_row(page):
    return text_of(page, r"<tfoot>(.*?)</tfoot>")


@pytest.mark.parametrize(
    ("zone", "now", "preset", "dates", "hours"),
    [
        ("Asia/Kolkata", "2026-03-01T00:10", "today", "2026-03-01", 24),
        ("Asia/Kolkata", "2026-03-01T00:10", "this-month", "2026-03-01", 24),
        ("Asia/Kolkata", "2026-03-01T00:10", "last-month", "2026-02-01 to 2026-02-28", 28 * 24),
        ("Asia/Kolkata", "2026-03-01T00:10:30", "1d", "2026-02-28 00:10 to 2026-03-01 00:10", 24),
        ("America/New_York", "2026-01-31T23:59", "last-month", "2025-12-01 to 2025-12-31", 31 * 24),
        ("Europe/Berlin", "2026-03-29T12:00", "today", "2026-03-29", 23),
        ("Europe/Berlin", "2026-03-30T00:30", "7d", "2026-03-24 to 2026-03-30", 7 * 24 - 1),
        ("Europe/Berlin", "2026-10-26T23:30", "7d", "2026-10-20 to 2026-10-26", 7 * 24 + 1),
        ("Europe/Berlin", "2026-10-25T02:30+01:00", "1h", "2026-10-25 02:30+02:00 to 2026-10-25 02:30+01:00", 1),
        ("America/Santiago", "2026-09-06T12:00", "today", "2026-09-06", 23),  # a day with no 00:00
    ],
)
def test_a_preset_follows_the_sites_calendar(settings, zone, now, preset, dates, hours):
    settings.TIME_ZONE = zone
    period = ranges.of_preset(preset, times.parse(now))
    assert (period.dates, period.end - period.start) == (dates, hours * 3600)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Asia/Kolkata", "2026-03-01"),
        ("Europe/Berlin", "2026-03-29"),
        ("Europe/Berlin", "2026-10-25"),
        ("America/Santiago", "2026-09-06"),
        ("America/Havana", "2026-11-01"),  # midnight comes twice
        ("Australia/Lord_Howe", "2026-04-05"),  # by half an hour
    ],
)
def test_every_moment_is_read_as_it_was_written(settings, zone, change):
    settings.TIME_ZONE = zone
    middle = int(datetime.fromisoformat(f"{change}T00:00Z").timestamp())
    for quarter_hour in range(middle - times.DAY, middle + times.DAY, 900):
        for moment in (quarter_hour, quarter_hour + 7):
            assert times.parse(ranges.write_start(moment)) == moment
            assert times.parse(ranges.write_end(moment), end=True) == moment


@pytest.mark.parametrize("url", ["/", "/usage"])
def test_every_preset_is_named_and_dated_on_both_pages(signed_in, url):
    client = signed_in("admin")
    for preset, label in ranges.PRESETS.items():
        page = client.get(url, {"range": preset}).text
        assert text_of(page, r'aria-current="true">(.*?)</a>') == label
        assert text_of(page, r'id="range-dates">(.*?)</b>') == ranges.of_preset(preset, NOW).dates


@pytest.mark.parametrize("url", ["/", "/usage"])
@pytest.mark.parametrize(
    ("query", "field", "reason"),
    [
        ("from=yesterday&to=2025-11-01", "from", "'yesterday' is not a time"),
        ("to=2025-02-30", "to", "'2025-02-30' is not a time"),
        ("from=2025-11-02&to=2025-11-01", "from", "To"),
        ("from=2025-11-09&to=2025-11-01", "from", "To"),
        ("from=2025-11-04", "from", "future"),
        ("range=fortnight", "range", "'fortnight'"),
    ],
)
def test_a_mistake_is_answered_beside_its_field(signed_in, url, query, field, reason):
    reply = signed_in("admin").get(f"{url}?{query}")
    page = reply.text
    assert reply.status_code == 400
    assert reason in text_of(page, rf'id="{field}-error"[^>]*>(.*?)</p>')
    for name, value in re.findall(r"(from|to)=([^&]*)", query):
        assert f'name="{name}" value="{value}"' in page
    assert "kpis" not in page and "Download CSV" not in page


def test_usage_names_every_mistake_at_once(signed_in):
    page = signed_in("admin").get("/usage?by=colour&job_id=abc&from=yesterday").text
    assert "'colour'" in text_of(page, r'id="by-error"[^>]*>(.*?)</p>')
    assert "'abc' is not a job id" in text_of(page, r'id="filters">(.*?)</p>')
    assert 'id="from-error"' in page


@with_history
@pytest.mark.parametrize("url", ["/", "/usage"])
def test_a_range_with_no_data_has_dashes(signed_in, url):
    kpis = text_of(signed_in("admin").get(f"{url}?from=2024-01-01&to=2024-01-31").text, r'class="kpis">(.*?)</dl>')
    assert "utilization – no job was measured" in kpis and kpis.endswith("Wasted GPU-hours –")
    assert "0 of 0" not in kpis


@with_history
def test_waste_with_no_price_says_so(signed_in):
    Price.objects.all().delete()
    assert "no price is set" in signed_in("admin").get("/").text


@with_history
def test_the_total_is_the_same_by_any_key_and_with_rows_left_out(signed_in, monkeypatch):
    client = signed_in("admin")
    whole = total_row(client.get("/usage").text)
    assert whole.startswith("Total 6 12.5 GPU-h")  # job 1 is on two nodes, of two models
    rollups.catch_up()
    assert rollups.within(NOW - 30 * times.DAY, NOW)
    monkeypatch.setattr(usage_view, "MOST_ROWS", 1)
    for by in usage_view.GROUPS:
        assert total_row(client.get("/usage", {"by": by}).text) == whole, by
    assert "5 smaller rows, listed in the CSV 5 4.50 GPU-h" in text_of(client.get("/usage?by=job").text, "<tbody>(.*)")


@with_history
def test_several_values_of_a_filter_are_kept_by_show_and_by_each_link(signed_in):
    client = signed_in("admin")
    page = client.get("/usage?by=user&account=nlp&account=physics&acount=x").text
    assert total_row(page).startswith("Total 5 ") and "Did you mean" in page
    assert re.findall(r'type="hidden" name="account" value="(\w+)"', page) == ["nlp", "physics"]
    urls = re.findall(r'href="(/(?!waits)[^"]*from=[^"]*)"', page)  # waits take no account
    assert len(urls) == 5 and all("account=nlp&amp;account=physics" in url for url in urls)


@with_history
def test_a_researchers_total_has_only_what_they_may_see(signed_in):
    assert total_row(signed_in("boris").get("/usage?by=node").text).startswith("Total 1 0.50 GPU-h")


def test_the_waiting_count_is_that_of_its_list(signed_in, db):
    waiting = {"state": "PENDING", "req_tres": "gres/gpu=1"}
    ledger.settle([], NOW - 7200, NOW - 3600)
    ledger.record("8", None, None, "", submit=NOW - 90_000, seen_at=NOW - 80_000, **waiting)  # no longer reported
    ledger.record("9", None, None, "", submit=NOW - 90_000, seen_at=NOW, **waiting)
    client = signed_in("admin")
    url = html.unescape(re.search(r'href="([^"]*)">1 waiting', client.get("/").text)[1])
    assert re.findall(r'data-job="\d+">(\d+)', client.get(url).text) == ["9"]


def test_the_count_of_gpus_is_that_of_the_nodes_that_it_links_to(signed_in, add_job):
    add_job("1", ledger.gpus("n1", 2, cluster="north"), cluster="north")
    add_job("2", ledger.gpus("s1", cluster="south"), cluster="south")
    client = signed_in("admin")
    page = client.get("/?cluster=north").text
    count = text_of(page, r'id="kpi-gpus">(.*?)</dd>')
    assert count.endswith(" of 2")
    url = html.unescape(re.search(r'href="([^"]*)">by node', page)[1])
    assert f"{count} GPUs in use" in client.get(url).text
