"""The Health page, a card's page and the marks on Nodes."""

import re
import shlex
import time
from datetime import date
from html import unescape

import pytest
from django.core.management import call_command

from gpustats.billing.models import Adjustment
from gpustats.ledger import upkeep
from gpustats.ledger.health import judging
from gpustats.ledger.models import Card, Job, Price, Repair, State, Task
from gpustats.reports.card_texts import drain_command
from gpustats.terminal import gpus
from tests.support import ledger
from tests.support.health import ran
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor

pytestmark = pytest.mark.both_databases


@pytest.fixture
def card_url(db, settings, monkeypatch):
    """GPU 1 of node a falls off the bus after 45 minutes of ana's job, which has two GPUs for an hour at 3 each."""
    settings.PROMETHEUS_URL = ""
    monkeypatch.setattr(time, "time", lambda: T + HOUR + 60)
    devices = ledger.gpus("a", 2)
    series = ran("1", devices, 0, HOUR, lambda _, t: 90 * (t < 2700)) + ran("2", ledger.gpus("b"), 0, HOUR, 80)
    ledger.settle(series + sensor(XID, "1", devices[1], 0, HOUR, lambda t: 79 * (t >= 2700)), T, T + HOUR)
    State.objects.update(horizon=T + HOUR)
    ledger.record("1", T, T + HOUR, "a", "gres/gpu=2", user="ana", account="physics", state="FAILED")
    Price.objects.create(per_gpu_hour="3", since=date(2020, 1, 1))
    upkeep.catch_up()
    return f"/gpus/{Card.objects.get(node='a', gpu='1').uuid}"


def part(reply, element_id):
    """Returns an element's text, or None if the page lacks it."""
    found = re.search(rf'<(\w+)[^>]* id="{element_id}"[^>]*>(.*?)</\1>', reply.text, re.DOTALL)
    return found and " ".join(unescape(re.sub("<[^>]+>", " ", found[2])).split())


def hidden(reply, name):
    return re.search(rf'name="{name}" value="([^"]*)"', reply.text)[1]


def test_health_lists_the_sick_card_and_what_was_not_checked(card_url, signed_in):
    viewer = signed_in("viewer")
    page = viewer.get("/health")
    assert [part(page, f"count-{state}") for state in ("faulty", "suspect", "unknown", "ok")] == ["1", "0", "0", "2"]
    assert "a GPU 1 A100-SXM4-80GB Faulty It reported XID 79" in part(page, "cards")
    assert "GPU 0" not in part(page, "cards")
    assert card_url in page.text
    assert "memory errors on 3 cards" in part(page, "unchecked")
    assert re.findall(r"\w GPU \d", part(viewer.get("/health?state=all"), "cards")) == ["a GPU 1", "a GPU 0", "b GPU 0"]
    assert re.findall(r"\w GPU \d", part(viewer.get("/health?state=ok&node=a"), "cards")) == ["a GPU 0"]
    assert "No card matches" in viewer.get("/health?search=h100&state=all").text
    assert [viewer.get(f"/health?{query}").status_code for query in ("state=ill", "search=%00")] == [400, 400]


def test_an_empty_site_is_told_how_to_begin_and_a_failed_check_is_not_hidden(signed_in):
    Task.objects.create(name="health", error="Prometheus at secret.example timed out")
    page = signed_in("viewer").get("/health")
    assert "gpustats backfill" in page.text
    assert "secret.example" not in part(page, "counters-error")
    assert "secret.example" in part(signed_in("admin").get("/health"), "counters-error")


def test_a_cards_page_says_what_to_do_and_what_it_cost(card_url, signed_in):
    page = signed_in("viewer").get(card_url)
    assert "reset the GPU" in part(page, "reasons")
    assert part(page, "drain") == "scontrol update NodeName=a State=DRAIN 'Reason=GPU 1 is faulty: xid'"
    hurt_hours, hurt_cost, hours, cost = re.findall(r"\d+\.\d+", part(page, "hurt-jobs").partition("Total")[2])
    assert (float(hurt_hours), float(hurt_cost)) == pytest.approx((0.5, 1.5), abs=0.05)
    assert (hours, cost) == ("2.00", "6.00")
    assert "XID 79" in part(page, "vendor") and card_url.removeprefix("/gpus/") in part(page, "vendor")
    assert "Refund" not in page.text and "Mark repaired" not in page.text


def test_an_admin_refunds_the_hurt_jobs_from_the_card(card_url, signed_in):
    admin = signed_in("admin")
    ids = hidden(admin.get(card_url), "ids")
    preview = admin.post("/statements/refund", {"ids": ids})
    assert not Adjustment.objects.exists()
    admin.post("/statements/refund", {"ids": ids, "shown": hidden(preview, "shown"), "reason": "A broken GPU"})
    assert list(Adjustment.objects.values_list("account", "cents")) == [("physics", -600)]


def test_only_an_admin_marks_a_card_repaired_and_only_for_the_reasons_shown(card_url, signed_in):
    admin = signed_in("admin")
    form = {"shown": hidden(admin.get(card_url), "shown"), "note": "<b>Reseated</b> by Ana"}
    assert signed_in("viewer").post(card_url, form).status_code == 403
    assert admin.post(card_url, form | {"note": "x" * 301}).status_code == 400
    assert "have changed" in admin.post(card_url, form | {"shown": "throttled@then"}, follow=True).text
    assert not Repair.objects.exists()

    admin.post(card_url, form)
    page = admin.post(card_url, form, follow=True)  # a second click
    assert Repair.objects.count() == 1
    assert part(page, "well") and not part(page, "drain") and part(page, "hurt-jobs")
    assert "Marked repaired by admin. <b>Reseated</b> by Ana" in part(page, "events")
    assert "Marked repaired." in part(page, "vendor") and not re.search("admin|Ana|ana", part(page, "vendor"))
    assert "XID 79" in part(admin.get("/health"), "recovered")


def test_nodes_marks_a_sick_card_for_those_who_may_see_it(card_url, signed_in):
    viewer, user = signed_in("viewer"), signed_in("ana")
    assert viewer.get("/nodes").text.count("mark-faulty") == 1
    assert "GPU 1 faulty" in viewer.get("/nodes").text
    for url in ("/nodes/a", "/node-cards/a"):
        assert card_url in viewer.get(url).text
    assert card_url not in viewer.get("/nodes/b").text
    assert not any("faulty" in user.get(url).text for url in ("/nodes", "/nodes/a", "/node-cards/a"))
    assert [user.get(url).status_code for url in ("/health", card_url)] == [403, 403]
    assert [viewer.get(f"/gpus/{uuid}").status_code for uuid in ("", "GPU-none", "%00")] == [404] * 3


def test_the_hurt_jobs_owner_is_told_so_in_place_of_blame(card_url, signed_in):
    page = signed_in("ana").get(f"/jobs/{Job.objects.get(raw_id='1').id}")
    assert "GPU 1 on a was sick" in part(page, "findings")
    assert "No grade. A sick GPU hurt the job." in page.text


@pytest.mark.parametrize("node", ["ALL", "all", "gpu[01-99]", "a,b", "10.0.0.7", "a; reboot", "", "a\n"])
def test_no_drain_line_could_reach_another_node(node):
    card = {"node": node, "index": "0", "state": "faulty", "reasons": [{"code": "xid"}]}
    assert drain_command(card) is None
    assert len(shlex.split(drain_command(card | {"node": "g-1", "index": "0'; reboot"}))) == 5


def test_the_terminal_lists_what_is_not_ok_across_pages(card_url, capsys, monkeypatch, settings):
    settings.ALLOWED_HOSTS = ["hpc.example.org"]
    monkeypatch.setattr(gpus, "CARDS_PER_REQUEST", "1")
    call_command("gpus")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "1 faulty, 0 suspect, 0 unknown, 2 ok"
    assert lines[2].startswith("a 1 faulty xid NVIDIA A100") and lines[3] == ""
    assert lines[5].startswith("It reported XID 79")
    call_command("gpus", "--node", "b")
    assert re.search(r"^b +0 +ok", capsys.readouterr().out, re.MULTILINE)


def test_metrics_name_the_sick_card_until_it_is_repaired(card_url, signed_in):
    admin = signed_in("admin")
    scraped = admin.get("/metrics").text
    assert 'gpustats_gpus_by_state{cluster="",state="faulty"} 1.0' in scraped
    (sick,) = re.findall(r"^gpustats_gpu_sick.*", scraped, re.MULTILINE)
    assert 'gpu="1",node="a",reason="xid",state="faulty"' in sick
    judging.mark_repaired(Card.objects.get(node="a", gpu="1").uuid, "admin", "")
    assert "gpustats_gpu_sick{" not in admin.get("/metrics").text
