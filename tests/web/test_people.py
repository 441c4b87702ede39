"""Access that ends, the last admin, grants, tokens, and what follows a POST."""

import re
from ipaddress import ip_network

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from gpustats.access.models import Grant, Token
from gpustats.lib.errors import UserError
from gpustats.terminal.remote import Remote
from gpustats.terminal.source import Unavailable
from tests.support import ledger
from tests.support.stand_in import stand_in

PASSWORD = "a-long-enough-secret"
NEW_PASSWORD = "another-long-secret"


def new_token(name, role="user"):
    token = Token(name=name, role=role)
    secret = token.set_secret()
    token.save()
    return secret


def works(secret):
    status = Client().get("/api/v1/jobs", headers={"x-api-key": secret}).status_code
    assert status in (200, 401)
    return status == 200


def is_signed_in(client):
    return client.get("/password").status_code == 200


def url_of(name, view):
    return f"/admin/auth/user/{User.objects.get(username=name).id}/{view}/"


def change(client, name, **fields):
    return client.post(url_of(name, "change"), {"username": name} | fields, follow=True).text


def delete(client, name):
    return client.post(url_of(name, "delete"), {"post": "yes"}, follow=True).text


def delete_selected(client, *names, post="yes"):
    ids = list(User.objects.filter(username__in=names).values_list("id", flat=True))
    form = {"action": "delete_selected", "_selected_action": ids, "post": post}
    return client.post("/admin/auth/user/", form, follow=True).text


def sign_in(password):
    return Client().post("/signin", {"username": "ana", "password": password}).status_code


@pytest.fixture
def admin(signed_in):
    return signed_in("admin")


@pytest.mark.both_databases
@pytest.mark.parametrize(
    "remove", [delete, delete_selected, lambda _, name: User.objects.filter(username=name).delete()]
)
def test_deleting_ends_tokens_and_grants_and_no_one_elses(admin, signed_in, remove):
    leader = signed_in("leader")
    secrets = [new_token("leader"), new_token("leader", "viewer"), new_token("no-account")]
    Grant.objects.create(user_name="no-account", account="biology")
    remove(admin, "leader")
    User.objects.create(username="leader")
    assert [works(secret) for secret in secrets] == [False, True, True]
    assert [str(grant) for grant in Grant.objects.all()] == ["no-account sees biology"]
    assert is_signed_in(admin) and not is_signed_in(leader)


def test_the_confirmation_lists_what_ends_and_a_token_that_stays_is_named(admin, signed_in):
    signed_in("leader")
    secret = new_token("leader")
    for page in (admin.get(url_of("leader", "delete")).text, delete_selected(admin, "leader", post="")):
        assert "Sessions: 1" in page and "Token: leader (user" in page and "Grant: leader sees biology" in page
    assert works(secret)
    new_token("leader", "admin")
    assert re.search(r"leader \(admin, id \d+\) still works", delete(admin, "leader"))


def test_reactivating_brings_back_no_session_or_token(admin, signed_in):
    leader = signed_in("leader")
    secret = new_token("leader")
    assert "Ended for good. Sessions: 1. Token: leader (user" in change(admin, "leader")
    change(admin, "leader", is_active="on")
    assert not works(secret) and not is_signed_in(leader)
    assert works(new_token("leader")) and Grant.objects.filter(user_name="leader").exists()


def test_a_user_who_was_deactivated_straight_in_the_database_has_no_token_either(admin):
    User.objects.create(username="ana")
    secret = new_token("ana")
    User.objects.filter(username="ana").update(is_active=False)
    assert not works(secret)
    assert "is deactivated" in admin.post("/admin/access/token/add/", {"name": "ana", "role": "user"}).text
    change(admin, "ana", is_active="on")
    assert not works(secret)


@pytest.mark.parametrize("is_active", ["on", ""])
def test_a_rename_leaves_nothing_to_the_old_name(admin, signed_in, is_active):
    signed_in("leader")
    secret = new_token("leader")
    change(admin, "leader", username="chief", is_active=is_active)
    assert not works(secret)
    assert [str(grant) for grant in Grant.objects.all()] == ["chief sees biology"]


@pytest.mark.both_databases
@pytest.mark.parametrize("remove", [delete, delete_selected])
@pytest.mark.parametrize("by_themselves", [False, True])
def test_the_log_outlives_an_admin_and_still_says_who(admin, remove, by_themselves):
    admin_user = User.objects.get(username="admin")
    admin_user.set_password(PASSWORD)
    admin_user.save()
    admin.force_login(admin_user)
    for account in ("arts", "law"):  # a second admin of the same name
        other = Client()
        other.force_login(User.objects.create_superuser("olga", password=PASSWORD))
        other.post("/admin/access/grant/add/", {"user_name": "ana", "account": account})
        assert "deleted" in remove(other if by_themselves else admin, "olga")
    assert LogEntry.objects.count() == 4
    assert admin.get("/admin/admin/logentry/").text.count("olga (deleted)") == (4 if by_themselves else 2)
    assert "olga" not in admin.get("/admin/auth/user/").text


def test_the_last_admin_who_can_sign_in_stays(admin):
    User.objects.create_superuser("away", password=PASSWORD, is_active=False)
    User.objects.create_superuser("no-password")
    pages = [
        change(admin, "admin", is_active="on"),
        change(admin, "admin", is_superuser="on"),
        delete(admin, "admin"),
        delete_selected(admin, "admin", "away"),
        admin.post(url_of("admin", "password"), {"usable_password": "false", "unset-password": "1"}).text,
    ]
    assert ["leave no admin" in page for page in pages] == [True] * 5
    assert admin.get("/admin/").status_code == 200

    User.objects.create_superuser("olga", password=PASSWORD)
    assert "leave no admin" in delete_selected(admin, "admin", "olga")
    change(admin, "admin", is_active="on")
    assert not User.objects.get(username="admin").is_superuser


@pytest.mark.parametrize(
    ("name", "account", "said", "is_added"),
    [
        ("ana", "genomics", "", True),
        ("ana", "Genomics", "Did you mean “genomics”?", False),
        ("ana", "nlp, climate", "Give just one", False),
        ("Ana", "genomics", "Did you mean “ana”?", False),
        ("ana", "new", "No job has the account “new”", True),
        ("anna", "genomics", "No active user or token is named “anna”", True),
    ],
)
def test_a_grant_that_would_show_nothing_says_so(admin, name, account, said, is_added):
    User.objects.create(username="ana")
    ledger.record("1", 1_700_000_000, 1_700_000_600, account="genomics")
    page = admin.post("/admin/access/grant/add/", {"user_name": name, "account": account}, follow=True).text
    assert said in page if said else 'class="warning"' not in page
    assert Grant.objects.filter(user_name=name, account=account).exists() == is_added


@pytest.mark.both_databases
def test_a_token_form_that_is_sent_twice_makes_one_token(admin):
    add = "/admin/access/token/add/"
    form_key = re.search(r'name="form_key" value="([^"]+)"', admin.get(add).text)[1]
    assert form_key not in admin.get(add).text
    first, second = [admin.post(add, {"name": "portal", "role": "viewer", "form_key": form_key}) for _ in range(2)]
    assert first.url == second.url and Token.objects.count() == 1
    secret = re.search(r"gst_\w+", admin.get(first.url).text)[0]
    assert works(secret)
    assert secret not in admin.get(first.url).text and form_key not in admin.session.values()


def test_revoking_is_final(admin):
    secret = new_token("portal", "viewer")
    url = f"/admin/access/token/{Token.objects.get().id}/change/"
    for form in ({"is_revoked": "on"}, {}):
        assert admin.post(url, {"name": "portal", "role": "viewer"} | form).status_code == 302
        assert not works(secret)


@pytest.mark.parametrize("way", ["admin", "command"])
def test_a_new_password_ends_a_lock_out(admin, monkeypatch, way):
    User.objects.create_user("ana", password=PASSWORD)
    assert [sign_in("wrong") for _ in range(6)][-1] == 429
    if way == "admin":
        admin.post(url_of("ana", "password"), {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD})
    else:
        monkeypatch.setattr("getpass.getpass", lambda prompt: NEW_PASSWORD)
        call_command("changepassword", "ana")
    assert sign_in(NEW_PASSWORD) == 302


def test_guesses_at_the_current_password_are_throttled(db, client):
    client.force_login(User.objects.create_superuser("ana", password=PASSWORD))
    form = {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}
    guesses = ["wrong"] * 6 + [PASSWORD]
    statuses = [client.post("/password", form | {"old_password": guess}).status_code for guess in guesses]
    assert statuses == [200] * 5 + [429] * 2
    assert client.post("/admin/password_change/", form | {"old_password": PASSWORD}).url == "/password"
    assert User.objects.get().check_password(PASSWORD)


@pytest.mark.parametrize("url", ["/password", "/jobs/1/cancel", "/admin/access/grant/add/"])
def test_a_form_sent_after_the_session_ended_says_so(signed_in, url):
    assert "Your session had ended" in signed_in(None).post(url, follow=True).text


@pytest.mark.parametrize(("referrer", "status"), [("http://testserver/usage", 302), ("http://example.org/", 403)])
def test_an_expired_form_leads_back_only_to_a_page_of_ours(db, referrer, status):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create(username="ana"))
    reply = client.post("/signout", headers={"Referer": referrer})
    assert reply.status_code == status
    page = client.get(reply.url) if status == 302 else reply
    assert "still signed in as ana" in page.text and "Sign out" in page.text


@pytest.mark.parametrize("url", ["/admin/", "/no-such-page"])
def test_an_error_page_shows_who_is_signed_in(signed_in, url):
    assert "Sign out" in signed_in("ana").get(url, follow=True).text


@pytest.mark.parametrize(("name", "encoding"), [("jörg", "utf-8"), ("niccolà", "utf-8"), ("jörg", "latin-1")])
def test_a_proxy_may_send_any_letter_in_a_name(db, settings, client, name, encoding):
    settings.AUTH_HEADER, settings.TRUSTED_PROXIES = "X-Remote-User", [ip_network("127.0.0.1")]
    client.get("/password", headers={"X-Remote-User": name.encode(encoding).decode("latin-1")})
    assert User.objects.get().username == name


def test_the_next_page_is_at_the_sites_address(settings, admin, jobs):
    settings.SITE_URL = "http://hpc.example.org:8080"
    link = admin.get("/api/v1/jobs?limit=1", headers={"Host": "hpc.example.org"}).json()["next"]
    assert link.startswith("http://hpc.example.org:8080/api/v1/jobs?cursor=") and link.endswith("&limit=1")


@pytest.mark.parametrize(
    ("status", "credentials", "cause"),
    [
        (401, "", "asks for its own sign-in"),
        (401, "ana:s3cret@", "refused the user name and password"),
        (403, "", "refused the request"),
        (502, "", "gpustats is not answering it"),
    ],
)
def test_the_terminal_names_a_proxy_that_refuses(status, credentials, cause):
    with stand_in(lambda *_: (status, [b"<html>"])) as url, pytest.raises(UserError, match=cause) as raised:
        Remote(url.replace("//", f"//{credentials}"), "gst_token").body("jobs", {})
    assert "s3cret" not in str(raised.value)
    assert isinstance(raised.value, Unavailable) == (status == 502)
