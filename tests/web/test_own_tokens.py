"""The Tokens page."""

import re
from ipaddress import ip_network

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from gpustats.access import callers
from gpustats.access.callers import Caller
from gpustats.access.models import Token

SECRET = re.compile(r"gst_\w+")


def make(browser, role="user", **fields):
    return browser.post("/tokens", {"purpose": "a <b>notebook</b>", "role": role, "days": 30} | fields, follow=True)


def new_secret(browser, role="user", **fields):
    return SECRET.search(make(browser, role, **fields).text)[0]


def test_a_token_is_shown_once_and_a_form_sent_twice_makes_one(signed_in):
    ana = signed_in("ana")
    assert callers.from_token(new_secret(ana, form_key="k")) == Caller("ana", "user")
    listed = ana.get("/tokens").text
    assert "a &lt;b&gt;notebook" in listed and not SECRET.search(listed)
    assert not SECRET.search(make(ana, form_key="k").text)
    assert Token.objects.count() == 1
    assert callers.from_token(new_secret(signed_in("boris"), form_key="k")) == Caller("boris", "user")


@pytest.mark.parametrize(
    ("name", "allowed"), [("leader", {"user"}), ("viewer", {"user", "viewer"}), ("admin", {"user", "viewer", "admin"})]
)
def test_nobody_makes_a_role_above_their_own(signed_in, name, allowed):
    for role in ("user", "viewer", "admin", "metrics"):
        make(signed_in(name), role)
    assert set(Token.objects.values_list("role", flat=True)) == allowed


def test_a_token_shrinks_with_its_owners_role(signed_in):
    secret = new_secret(signed_in("admin"), "admin")
    assert callers.from_token(secret).role == "admin"
    User.objects.update(is_superuser=False)
    User.objects.get().groups.add(Group.objects.get(name="viewers"))
    assert callers.from_token(secret).role == "viewer"
    User.objects.get().groups.clear()
    assert callers.from_token(secret) == Caller("admin", "user")


@pytest.mark.parametrize("change", [{"is_active": False}, {"username": "other"}, None])
def test_a_token_of_any_role_ends_when_its_owner_leaves(signed_in, change):
    secret = new_secret(signed_in("viewer"), "viewer")
    owner = User.objects.get()
    if change:
        vars(owner).update(change)
        owner.save()
    else:
        owner.delete()
    assert callers.from_token(secret) is None


def test_people_see_and_revoke_only_their_own(signed_in):
    ana = signed_in("ana")
    anas, boriss = new_secret(ana), new_secret(signed_in("boris"), purpose="boriss-script")
    Token.objects.create(name="ana", role="metrics", digest="only labelled with her name")
    assert ana.get("/tokens").text.count('name="revoke"') == 1
    for token_id in [*Token.objects.values_list("id", flat=True), "", "x"]:
        assert ana.post("/tokens", {"revoke": token_id}).status_code == 302
    assert [bool(callers.from_token(secret)) for secret in (anas, boriss)] == [False, True]
    assert Token.objects.filter(is_revoked=True).count() == 1


def test_a_mistake_keeps_what_was_typed_and_twenty_is_the_limit(signed_in):
    ana = signed_in("ana")
    assert 'value="my script"' in make(ana, purpose="my script", days=9999).text
    Token.objects.bulk_create(Token(name="ana", role="user", origin="page", digest=str(n)) for n in range(20))
    assert "Revoke one first" in make(ana).text
    assert Token.objects.count() == 20


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ("ana@EXAMPLE.org", "ana"),
        ("ana", "ana"),
        ("ana@other.org", "ana@other.org"),
        ("ana@example.org.other.org", "ana@example.org.other.org"),
        ("@example.org", None),
    ],
)
def test_a_proxys_user_loses_only_the_named_domain_and_has_the_page_too(db, settings, sent, name):
    settings.AUTH_HEADER, settings.AUTH_STRIP_DOMAIN = "X-Remote-User", "example.org"
    settings.TRUSTED_PROXIES = [ip_network("127.0.0.1")]
    reply = Client(headers={"X-Remote-User": sent}).get("/nodes")
    assert User.objects.values_list("username", flat=True).first() == name
    assert ('href="/tokens"' in reply.text) == bool(name)
