import re

import pytest
from django.contrib.admin.models import ADDITION, CHANGE, LogEntry
from django.contrib.auth.models import Group, User

PASSWORD = "a-long-enough-secret"
FORMS = {
    "auth/user": ({"username": "ana", "password1": PASSWORD, "password2": PASSWORD}, {"is_superuser": "on"}),
    "access/grant": ({"user_name": "ana", "account": "physics"}, {"account": "geology"}),
    "access/token": ({"name": "portal", "role": "viewer"}, {"is_revoked": "on"}),
    "ledger/price": ({"since": "2026-01-01", "per_gpu_hour": "2.5"}, {"per_gpu_hour": "3"}),
}


@pytest.mark.parametrize("kind", FORMS)
def test_each_addition_and_change_is_logged(signed_in, kind):
    client, (fields, change) = signed_in("admin"), FORMS[kind]
    client.post(f"/admin/{kind}/add/", fields)
    added = LogEntry.objects.get(action_flag=ADDITION, user__username="admin")
    assert client.post(f"/admin/{kind}/{added.object_id}/change/", fields | change).status_code == 302
    changed = LogEntry.objects.get(action_flag=CHANGE, object_id=added.object_id)
    assert changed.get_change_message() in client.get("/admin/admin/logentry/").text
    assert client.post(f"/admin/admin/logentry/{changed.id}/delete/", {"post": "yes"}).status_code == 403


def test_a_new_token_is_shown_once_and_works(signed_in):
    client = signed_in("admin")
    page = client.post("/admin/access/token/add/", FORMS["access/token"][0], follow=True).text
    secret = re.search(r"gst_[\w-]+", page)[0]
    assert signed_in(None).get("/api/v1/jobs", headers={"Authorization": f"Bearer {secret}"}).status_code == 200
    entry = LogEntry.objects.get()
    assert secret not in client.get(entry.get_admin_url()).text + entry.change_message + entry.object_repr


def test_an_admin_makes_a_viewer(signed_in, jobs):
    researcher = signed_in("dana")
    form = {"username": "dana", "is_active": "on", "groups": Group.objects.get(name="viewers").id}
    assert "work-of-ana" not in researcher.get("/jobs").text
    signed_in("admin").post(f"/admin/auth/user/{researcher.session['_auth_user_id']}/change/", form)
    assert "work-of-ana" in researcher.get("/jobs").text


def test_an_admin_sets_the_address_that_idle_warnings_go_to(signed_in):
    user = User.objects.create(username="dana")
    signed_in("admin").post(f"/admin/auth/user/{user.id}/change/", {"username": "dana", "email": "d@example.org"})
    assert User.objects.get(id=user.id).email == "d@example.org"
