"""Choosing, setting and deleting prices, by the command, the page and the admin."""

import io
import threading
from datetime import UTC, date, datetime

import pytest
from django.contrib.admin.models import LogEntry as AdminEntry
from django.core.management import call_command
from django.db import connection

from gpustats.access.callers import Caller
from gpustats.billing import log, price_changes
from gpustats.billing.models import LogEntry
from gpustats.ledger import lock
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job, Price
from gpustats.ledger.usage import rollups
from gpustats.lib.errors import UserError
from gpustats.reports import prices
from gpustats.reports.usage import usage_shape
from tests.support import ledger
from tests.support.product import HOUR, MIDNIGHT
from tests.web.test_moved_jobs import store_moved_job

pytestmark = pytest.mark.both_databases
MARCH = datetime(2025, 3, 1, tzinfo=UTC).timestamp()
A100 = "gres/gpu=1,gres/gpu:a100=1"


def price(line):
    out, err = io.StringIO(), io.StringIO()
    call_command("price", *line.split(), stdout=out, stderr=err)
    return out.getvalue(), err.getvalue()


def stored():
    return [str(price) for price in Price.objects.order_by("id")]


def close_march():
    call_command("statement", "close", "2025-03", "--force", stdout=io.StringIO(), stderr=io.StringIO())


@pytest.fixture
def closed_march(db):
    price("set 2 --from 2025-01-01")
    ledger.record("1", MARCH + HOUR, MARCH + 2 * HOUR, tres=A100)
    close_march()
    return Price.objects.get()


def test_each_kind_of_name_beats_the_next_in_rollups_too(db):
    for raw_id, cluster, qos in (("1", "north", "low"), ("2", "south", "normal")):
        ledger.record(raw_id, MIDNIGHT, MIDNIGHT + HOUR, tres=A100, cluster=cluster, qos=qos)
    steps = [
        ("1 --from 2020-06-01", [1, 1]),
        ("2 --from 2020-05-01 --model a100", [2, 2]),
        ("3 --from 2020-04-01 --cluster North", [3, 2]),
        ("4 --from 2020-03-01 --partition gpu", [4, 4]),
        ("5 --from 2020-02-01 --qos LOW", [5, 4]),
    ]
    for options, costs in steps:
        price(f"set {options}")
        assert [job["cost"] for job in ledger.jobs()] == costs
        rollups.catch_up()
        assert rollups.within(MIDNIGHT, MIDNIGHT + 24 * HOUR)
        rows = usage_shape(Caller("root", "admin"), JobFilter(), "user")["results"]
        assert rows[0]["cost"] == sum(costs)


def test_setting_says_what_it_replaces_and_what_is_unknown(db):
    ledger.record("1", MARCH, MARCH + HOUR, tres=A100, qos="low")
    listed, notes = price("set 1 --from 2025-01-01")
    assert listed == f"{Price.objects.get().id:<4}any model from 2025-01-01: 1 USD\n"
    assert notes == "It replaces no price.\n"
    assert "replaces the price “any model from 2025-01-01: 1 USD”" in price("set 2 --from 2025-01-01")[1]
    assert "holds until the price “any model from 2025-01-01: 2 USD”" in price("set 3 --from 2024-01-01")[1]
    listed, notes = price("set 4 --from 2025-02-01 --model A100 --partition GPU --qos low --cluster hpc")
    assert "A100 in GPU from 2025-02-01: 4 USD, with QOS low, on cluster hpc\n" in listed
    assert "2025-01-01: 2 USD" in notes and "Warning" not in notes
    _, notes = price("set 4 --from 2025-02-01 --model A10 --partition gpus --qos lo --cluster hcp")
    assert notes.count("Warning") == 4 and "the closest first: gpu." in notes


@pytest.mark.parametrize("line", ["nan", "inf", "1e30", "0.0000001", "1 --qos \x1b", "1 --from 0001-01-01"])
def test_a_bad_price_changes_nothing(db, line):
    price("set 2 --from 2025-01-01")
    with pytest.raises(UserError, match="not valid"):
        price(f"set --from 2025-01-01 {line}")
    assert (stored(), LogEntry.objects.count()) == (["any model from 2025-01-01: 2 USD"], 1)


@pytest.mark.parametrize(
    ("line", "reaches"),
    [
        ("3 --from 2025-01-01", True),
        ("3 --from 2025-03-31", True),
        ("3 --from 2024-01-01 --qos low", True),
        ("3 --from 2025-04-01", False),
        ("3 --from 2024-01-01", False),  # January's price had taken over by March
        ("2.00 --from 2025-01-01", False),
        ("2 --from 2025-03-10 --model H100", False),
    ],
)
def test_only_a_change_of_a_closed_months_rate_must_be_retroactive(closed_march, line, reaches):
    if reaches:
        with pytest.raises(UserError, match="--retroactive"):
            price(f"set {line}")
        assert stored() == [str(closed_march)]
        line += " --retroactive"
    price(f"set {line}")
    assert ("Retroactive" in LogEntry.objects.latest("id").detail) == reaches


def test_a_price_at_the_general_rate_may_still_beat_another(closed_march):
    price("set 5 --from 2025-03-20 --model H100 --retroactive")
    with pytest.raises(UserError, match="from 2025-03-20"):
        price("set 2 --from 2025-01-01 --qos low")


def test_deleting_is_guarded_and_logged(closed_march):
    price("set 1 --from 2024-01-01")
    price(f"delete {Price.objects.get(per_gpu_hour=1).id}")
    with pytest.raises(UserError, match="--retroactive"):
        price(f"delete {closed_march.id}")
    with pytest.raises(UserError, match="No price has the id"):
        price(f"delete {2**70}")
    assert price(f"delete {closed_march.id} --retroactive")[0] == ""
    entry = LogEntry.objects.latest("id")
    assert (entry.actor, entry.action) == (log.command_actor(), "price delete") and str(closed_march) in entry.detail


def test_the_page_keeps_what_was_typed_and_asks_before_reaching_back(closed_march, signed_in):
    admin = signed_in("admin")
    form = {"per_gpu_hour": "0.125", "since": "2025-03-01", "qos": "<low>"}
    refused = admin.post("/prices", form)
    assert refused.status_code == 400 and "tick Retroactive" in refused.text and 'value="&lt;low&gt;"' in refused.text
    page = admin.post("/prices", form | {"retroactive": "on"}, follow=True).text
    assert "is set" in page and "matches no known QOS" in page and "0.125" in page and "<low>" not in page
    assert LogEntry.objects.latest("id").actor == "admin"

    assert "Delete it retroactively" in admin.post("/prices", {"delete": closed_march.id}).text
    assert len(stored()) == 2
    for outcome in ("is deleted", "already been deleted"):
        assert outcome in admin.post("/prices", {"delete": closed_march.id, "retroactive": "on"}, follow=True).text


@pytest.mark.parametrize(("name", "log_status"), [("viewer", 200), ("leader", 403), ("ana", 403)])
def test_others_read_prices_and_change_none(db, signed_in, name, log_status):
    price("set 2.5 --from 2025-01-01")
    client = signed_in(name)
    page = client.get("/prices").text
    assert "2.50" in page and "Set the price" not in page
    assert client.post("/prices", {"per_gpu_hour": "1", "since": "2025-01-01"}).status_code == 403
    assert client.post("/prices", {"delete": Price.objects.get().id}).status_code == 403
    assert client.get("/billing-log").status_code == log_status


def test_the_admin_has_the_same_guard_and_log(closed_march, signed_in):
    admin = signed_in("admin")
    home = "/admin/ledger/price/"
    logged = LogEntry.objects.count()
    moved = {"since": "2025-05-01", "per_gpu_hour": "2"}  # it is the old day that reaches back
    assert "tick Retroactive" in admin.post(f"{home}{closed_march.id}/change/", moved).text
    assert "closed month" in admin.post(f"{home}{closed_march.id}/delete/", {"post": "yes"}, follow=True).text
    bulk = {"action": "delete_selected", "post": "yes", "_selected_action": [closed_march.id]}
    assert "closed month" in admin.post(home, bulk, follow=True).text
    assert (stored(), LogEntry.objects.count(), AdminEntry.objects.count()) == ([str(closed_march)], logged, 0)

    admin.post(f"{home}{closed_march.id}/change/", moved | {"retroactive": "on"})
    assert stored() == ["any model from 2025-05-01: 2 USD"]
    admin.post(home, bulk)
    entries = LogEntry.objects.order_by("id")[logged:]
    assert [(entry.actor, entry.action) for entry in entries] == [("admin", "price set"), ("admin", "price delete")]


def test_the_log_is_paged_and_searched(db, signed_in):
    for number in range(51):
        log.record("ana", "price set", f"<entry {number}>")
    viewer = signed_in("viewer")
    assert viewer.get("/billing-log").text.count("&lt;entry") == 50
    assert "&lt;entry 0&gt;" in viewer.get("/billing-log?page=2").text
    assert viewer.get("/billing-log?search=ENTRY+50&page=x").text.count("&lt;entry") == 1


def test_the_list_says_when_each_price_ends(db):
    for line in ("1 --from 2020-01-01", "2 --from 2021-01-01", "3 --from 2199-01-01", "4 --from 2020-01-01 --qos a"):
        price(f"set {line}")
    assert [(row.price.per_gpu_hour, row.last_day, row.status) for row in prices.listed()] == [
        (4, None, "in effect"),
        (3, None, "not begun"),
        (2, date(2198, 12, 31), "in effect"),
        (1, date(2020, 12, 31), "ended"),
    ]


def test_a_jobs_page_says_which_prices_applied_and_why(db, signed_in):
    ledger.record("1", MARCH - HOUR, MARCH + 26 * HOUR, tres=A100, qos="low")
    job = Job.objects.get()
    price("set 9 --from 2025-01-01 --model H100")
    assert "No price fits" in signed_in("ana").get(f"/jobs/{job.id}").text
    price("set 2 --from 2025-03-01")
    price("set 0 --from 2025-03-02 --qos low")
    assert [(charge.gpu_hours, charge.cost) for charge in prices.charges(job)] == [(1, 0), (24, 48), (2, 0)]
    page = signed_in("ana").get(f"/jobs/{job.id}").text
    assert "The first that fits is “any model from 2025-03-01: 2 USD”" in page
    assert "Beats “any model from 2025-03-01: 2 USD”, as it names the QOS" in page


def test_a_jobs_page_says_why_time_of_unknown_size_has_no_cost(db, signed_in):
    ledger.record("1", MARCH, MARCH + HOUR, tres="gres/shard=1")
    price("set 2 --from 2025-03-01")
    assert "1.00 device-hours are not billed" in signed_in("ana").get(f"/jobs/{Job.objects.get().id}").text


def test_a_leader_sees_the_price_of_their_own_run_alone(db, signed_in):
    job = store_moved_job()
    costs = [charge.cost for charge in signed_in("vera").get(f"/jobs/{job.id}").context["charges"]]
    assert costs == [3]


def test_a_change_waits_for_a_close_that_is_under_way(transactional_db):
    if connection.vendor != "postgresql":
        pytest.skip("threads cannot share the tests' SQLite")
    price("set 2 --from 2025-01-01")
    outcomes = []

    def change():
        try:
            price("set 3 --from 2025-01-01")
        except UserError as error:
            outcomes.append(type(error))
        finally:
            connection.close()

    thread = threading.Thread(target=change)
    with lock.writing():
        close_march()
        thread.start()
        thread.join(0.5)
    thread.join()
    assert outcomes == [price_changes.ReachesClosedMonth]
