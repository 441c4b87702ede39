"""Signing in through a real OIDC provider."""

import json
import time
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import requests
from authlib.integrations.django_client import DjangoOAuth2App
from django.contrib.auth import get_user
from django.contrib.auth.models import Group, User
from django.test import Client
from joserfc import jwt
from joserfc.jwk import RSAKey
from joserfc.jws import extract_compact
from playwright.sync_api import expect

from gpustats.access import callers, people
from gpustats.access.callers import Caller
from gpustats.access.models import Identity
from gpustats.config import oidc
from gpustats.config.environment import Environment
from gpustats.doctor import signin as doctor
from gpustats.lib.errors import UserError
from tests.support.oidc import CLIENT_SECRET, provider
from tests.support.product import PROGRAM, installed
from tests.support.services import free_port, running
from tests.support.stand_in import stand_in

CALLBACK = "http://testserver/signin/oidc/callback"
ANA = {"sub": "1", "preferred_username": "ana"}


@pytest.fixture(scope="module")
def issuer():
    with provider(CALLBACK) as url:
        yield url


def environment(issuer, **more):
    return {
        "GPUSTATS_URL": "http://testserver",
        "GPUSTATS_OIDC_ISSUER": issuer,
        "GPUSTATS_OIDC_CLIENT_ID": "gpustats",
        "GPUSTATS_OIDC_CLIENT_SECRET": CLIENT_SECRET,
        "GPUSTATS_OIDC_ADMIN_GROUPS": "hpc-admins",
        "GPUSTATS_OIDC_VIEWER_GROUPS": "finance,helpdesk",
    } | more


def read_settings(values, folder):
    env = Environment(folder / "no.env")
    env.values = values
    return oidc.read(env)


@pytest.fixture
def site(db, settings, issuer, tmp_path):
    settings.SITE_URL, settings.OIDC = "http://testserver", read_settings(environment(issuer), tmp_path)
    return settings


def with_query(url, **changes):
    parts = urlsplit(url)
    return parts._replace(query=urlencode(dict(parse_qsl(parts.query)) | changes)).geturl()


def at_provider(url, claims):
    """Signs in there, and returns the address to which it sends the browser back."""
    with requests.Session() as session:
        form = session.get(url)
        resume = session.post(form.url, {"claims": json.dumps(claims)}, allow_redirects=False)
        return session.get(resume.headers["Location"], allow_redirects=False).headers["Location"]


def begin(claims=ANA, to="", **changes):
    browser = Client()
    return browser, at_provider(with_query(browser.get("/signin/oidc", {"next": to}).url, **changes), claims)


def sign_in(**claims):
    """Returns who is signed in afterwards, or else the page that says why not."""
    return finish(*begin(ANA | claims))


def finish(browser, callback):
    reply = browser.get(callback)
    user = get_user(browser)
    assert reply.status_code == (302 if user.is_authenticated else 403)
    return callers.from_user(user) if user.is_authenticated else reply.text


def test_groups_give_the_role_anew_at_each_sign_in(site):
    groups = [["x", "hpc-admins"], ["helpdesk"], [], "finance", ["HPC-Admins", {"a": 1}], "hpc-admins", None]
    roles = ["admin", "viewer", "user", "viewer", "user", "admin", "user"]
    assert [sign_in(groups=given) for given in groups] == [Caller("ana", role) for role in roles]


def test_an_admin_from_the_provider_counts_as_one_who_can_sign_in(site):
    local = User.objects.create_superuser("local", password="secret")
    sign_in(groups=["hpc-admins"])
    assert not people.leaves_no_admin([local])
    site.OIDC = oidc.OidcSettings()
    assert people.leaves_no_admin([local])


@pytest.mark.parametrize(("to", "page"), [("/job/12", "/job/12"), ("//example.org/", "/"), ("", "/")])
def test_it_goes_on_to_the_page_asked_for_but_never_to_another_site(site, to, page):
    browser, callback = begin(to=to)
    assert browser.get(callback).url == page
    assert browser.session.get_expiry_age() <= 12 * 3600


@pytest.mark.parametrize("kind", ["admin", "viewer", "password", "deactivated"])
def test_a_claim_never_takes_a_local_account(site, kind):
    password = "secret" if kind == "password" else None
    local = User.objects.create_user(
        "ana", None, password, is_superuser=kind == "admin", is_active=kind != "deactivated"
    )
    if kind == "viewer":
        local.groups.add(Group.objects.get_or_create(name="viewers")[0])
    before = callers.from_user(local)
    for name in (
        "ana",
        "ANA",
        "\N{CYRILLIC SMALL LETTER A}na",
        "\N{FULLWIDTH LATIN SMALL LETTER A}na",
        "ana ",
        "ana\n",
    ):
        assert "Sign-in failed" in sign_in(preferred_username=name, groups=["hpc-admins"])
    assert (callers.from_user(User.objects.get()), Identity.objects.count()) == (before, 0)


def test_a_name_stays_with_its_first_subject(site):
    User.objects.create(username="ana")  # as a proxy's sign-in leaves it
    assert sign_in() == Caller("ana", "user")
    assert "belongs to another account" in sign_in(sub="2")
    assert "now calls you boris" in sign_in(preferred_username="boris")
    User.objects.update(is_active=False)
    assert "deactivated" in sign_in()
    User.objects.update(is_active=True, password="md5$set$by-an-admin")
    assert "has a password" in sign_in()


@pytest.mark.parametrize("name", [None, "", ["ana"], 7])
def test_a_missing_name_is_refused(site, name):
    assert "in the claim preferred_username" in sign_in(preferred_username=name)
    assert not User.objects.exists()


def test_the_name_can_be_a_verified_address_in_the_sites_domain(site):
    site.OIDC, site.AUTH_STRIP_DOMAIN = replace(site.OIDC, name_claim="email"), "example.org"
    assert "not verified" in sign_in(email="boris@example.org", email_verified=False)
    assert sign_in(email="boris@example.org", email_verified=True) == Caller("boris", "user")


def test_the_state_must_be_this_browsers_and_works_once(site):
    browser, callback = begin()
    assert "not started in this browser" in finish(Client(), callback)
    assert "not started in this browser" in finish(browser, with_query(callback, state="wrong"))
    assert "planted" not in finish(browser, with_query(callback, error="planted", error_description="planted"))
    assert finish(browser, callback) == Caller("ana", "user")
    assert browser.get(callback).status_code == 403


def test_a_wrong_nonce_or_verifier_or_client_secret_is_refused(site):
    assert "nonce" in finish(*begin(nonce="wrong"))
    assert "invalid_grant" in finish(*begin(code_challenge="A" * 43))
    site.OIDC = replace(site.OIDC, client_secret="wrong")
    assert "invalid_client" in sign_in()


def test_a_public_client_needs_no_secret(site):
    site.OIDC = replace(site.OIDC, client_id="public", client_secret="")
    assert sign_in() == Caller("ana", "user")


def test_an_expired_id_token_is_refused(site, monkeypatch):
    browser, callback = begin()
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert "expired" in finish(browser, callback)


@pytest.mark.parametrize(
    ("changes", "cause"), [(None, "bad_signature"), ({"aud": "other"}, "aud"), ({"iss": "https://example.org"}, "iss")]
)
def test_an_id_token_of_another_key_or_audience_or_issuer_is_refused(site, monkeypatch, changes, cause):
    fetch_token = DjangoOAuth2App.fetch_access_token

    def signed_anew(client, **arguments):
        token = fetch_token(client, **arguments)
        real = extract_compact(token["id_token"].encode())
        key = RSAKey.generate_key(2048, {"kid": real.protected["kid"]})
        token["id_token"] = jwt.encode(real.protected, json.loads(real.payload) | (changes or {}), key)
        if changes:
            client.server_metadata["jwks"] = {"keys": [key.as_dict(private=False)]}
        return token

    monkeypatch.setattr(DjangoOAuth2App, "fetch_access_token", signed_anew)
    assert cause in sign_in().partition("was not accepted")[2].partition("</p>")[0]


def test_a_provider_that_is_down_stops_only_its_own_sign_ins(site):
    assert doctor.oidc_provider().state == "ok"
    browser, callback = begin()
    site.OIDC = replace(site.OIDC, issuer=f"http://127.0.0.1:{free_port()}")
    assert [browser.get(url).status_code for url in (callback, "/signin/oidc", "/signin")] == [503, 503, 200]
    with pytest.raises(UserError, match="is not answering"):
        doctor.oidc_provider()


@pytest.mark.parametrize(("status", "body"), [(500, b"{}"), (200, b"<html>"), (200, b"[]"), (200, b"{}")])
def test_a_server_that_is_no_provider_is_an_outage(site, status, body):
    with stand_in(lambda *_: (status, [body])) as url:
        site.OIDC = replace(site.OIDC, issuer=url)
        assert Client().get("/signin/oidc").status_code == 503


def test_it_is_off_until_set(db):
    assert [Client().get(url).status_code for url in ("/signin/oidc", CALLBACK)] == [404, 404]
    assert "single sign-on" not in Client().get("/signin").text


@pytest.mark.parametrize(
    ("name", "value"),
    [("GPUSTATS_URL", ""), ("GPUSTATS_OIDC_CLIENT_ID", ""), ("GPUSTATS_OIDC_ISSUER", "http://id.example.org")],
)
def test_settings_that_cannot_work_are_named(tmp_path, name, value):
    with pytest.raises(UserError, match=name):
        read_settings(environment("https://id.example.org", **{name: value}), tmp_path)


def test_in_a_browser_under_a_path_prefix(browser):
    address = f"127.0.0.1:{free_port()}"
    url = f"http://{address}/gpu"
    with (
        provider(f"{url}/signin/oidc/callback") as issuer,
        installed(**environment(issuer, GPUSTATS_URL=url)) as product,
        running([PROGRAM, "serve", "--bind", address, "--no-capture"], f"{url}/healthz", env=product.env),
    ):
        page = browser.new_page()
        page.goto(f"{url}/tokens")
        page.get_by_role("link", name="single sign-on").click()
        page.get_by_role("textbox").fill(json.dumps(ANA))
        page.get_by_role("button", name="Continue").click()
        page.get_by_label("What it is for").fill("notebook")
        page.get_by_role("button", name="Make it").click()
        as_ana = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
        assert product.request(f"{url}/api/v1/jobs", as_ana)[0] == 200
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Revoke").click()
        expect(page.get_by_text("The token is revoked.")).to_be_visible()
        assert product.request(f"{url}/api/v1/jobs", as_ana)[0] == 401
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_text("You are signed out.")).to_be_visible()

        script = f"from gpustats.lib.redaction import redact; print(redact('is {CLIENT_SECRET}.'))"
        assert product.run("shell", "--no-imports", "-c", script) == "is ***.\n"
