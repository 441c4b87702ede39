import io

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.policy import rehearsal
from gpustats.policy.models import Action
from tests.support.ledger import gpus
from tests.support.product import iso


def rehearse(start, end):
    output = io.StringIO()
    call_command("rehearse_idle", "--from", iso(start), "--to", iso(end), stdout=output)
    return output.getvalue().splitlines()


@pytest.mark.slow
def test_the_rehearsal_lists_what_the_live_policy_did(site, cancelled):
    site.job("1", gpus("a"))
    site.job("2", gpus("b"), use=lambda gpu, minute: 70 * (minute in (3, 29)))
    site.job("3", gpus("c"), use=70)
    site.run_to(70, step=1)
    live = Action.objects.exclude(step="cancel", channel="email").values_list("time", "raw_id", "step")
    events = rehearsal.rehearse(site.start, site.now, site.settings.IDLE_POLICY).events
    assert sorted((event.time, event.run.job_id, event.step) for event in events) == sorted(live)
    assert cancelled == ["1", "2"]


def test_it_works_while_the_policy_is_off_and_neither_writes_nor_sends(site):
    site.configure(mode="off", exempt=frozenset({("user", "bo")}))
    site.job("1", gpus("a", 2))
    site.job("2", gpus("b"), use=lambda gpu, minute: 70 * (minute > 50))
    site.job("3", gpus("c"), user="bo")
    site.job("4", gpus("d"), watts=300)
    site.run_to(93, step=31)
    with CaptureQueriesContext(connection) as queries:
        lines = rehearse(site.start, site.now)
    assert [line.partition(" UTC  ")[2] for line in lines[5:7]] == [
        "cancel          job 1 of ana on a: frees 2.0 GPU-hours",
        "cancel          job 2 of ana on b: frees 1.0 GPU-hours, but it went on to work",
    ]
    assert lines[7] == "Jobs warned: 2. Cancelled: 2, of which 1 went on to work. GPU-hours freed: 3.0."
    assert sorted(lines[8:]) == [
        "Left alone because its user is exempt: 1.",
        "Left alone because power says that a GPU was busy: 1.",
    ]
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert site.mail.messages == []


def test_a_range_that_is_backwards_or_empty_is_refused(site):
    with pytest.raises(CommandError, match="--from must be before --to"):
        rehearse(site.now, site.now - 60)
    with pytest.raises(CommandError, match="gpustats backfill"):
        rehearse(site.now - 60, site.now)


def test_admins_read_the_audit_log_and_nobody_changes_it(site, client):
    site.job(user="<b>ana</b>")
    site.run_to(22, step=22)
    log, entry = "/admin/policy/action/", f"/admin/policy/action/{Action.objects.get().id}"
    client.force_login(User.objects.create(username="boss", is_superuser=True))
    for page in (client.get(log, {"q": "7"}).text, client.get(f"{entry}/change/").text):
        assert "first-warning" in page and "&lt;b&gt;ana" in page and "<b>ana" not in page
    assert {client.post(path).status_code for path in (f"{entry}/change/", f"{entry}/delete/", f"{log}add/")} == {403}
    client.force_login(User.objects.create(username="ana"))
    assert client.get(log, follow=True).status_code == 403
