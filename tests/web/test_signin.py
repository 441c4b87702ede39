from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from gpustats.access.models import SignInAttempt

PASSWORD = "a-long-enough-secret"


@pytest.fixture(autouse=True)
def ana(db, _fresh):
    return User.objects.create_user("ana", password=PASSWORD)


def sign_in(password=PASSWORD, name="ana", address="192.0.2.1", to="", **headers):
    form = {"username": name, "password": password, "next": to}
    return Client(REMOTE_ADDR=address).post("/signin", form, **headers)


def test_signing_in_goes_on_to_the_page_asked_for_but_never_to_another_site():
    assert sign_in(to="/job/12").url == "/job/12"
    assert sign_in(to="https://example.org/").url == "/"


def test_five_failures_stop_a_name_at_that_address_for_a_quarter_of_an_hour():
    assert [sign_in("wrong").status_code for _ in range(6)] == [200] * 5 + [429]
    assert sign_in().status_code == 429
    assert sign_in(address="192.0.2.2").status_code == 302
    SignInAttempt.objects.update(time=F("time") - timedelta(minutes=15))
    assert sign_in().status_code == 302


@pytest.mark.slow
def test_failures_add_up_over_many_names_and_over_many_addresses():
    assert [sign_in("wrong", f"user{n}").status_code for n in range(51)][-2:] == [200, 429]
    assert [sign_in("wrong", address=f"198.51.100.{n}").status_code for n in range(51)][-2:] == [200, 429]


def test_only_a_proxy_may_say_whose_failure_it_was():
    def sixth(address):
        return [sign_in("wrong", address=address, HTTP_X_FORWARDED_FOR=f"203.0.113.{n}") for n in range(6)][-1]

    assert sixth("192.0.2.1").status_code == 429
    assert sixth("127.0.0.1").status_code == 200


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 5000])
def test_a_malformed_name_is_an_ordinary_failure(name):
    assert b'role="alert"' in sign_in(name=name).content


@pytest.mark.parametrize("url", ["/signin", "/signout", "/password", "/admin/access/grant/add/"])
def test_a_form_without_its_csrf_token_is_refused(url):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create_superuser("admin"))
    reply = client.post(url, {"user_name": "ana", "account": "physics"})
    assert reply.status_code == 403 and b"The form has expired" in reply.content


def test_a_user_changes_their_own_password(client, ana):
    client.force_login(ana)
    new = dict.fromkeys(("new_password1", "new_password2"), "another-long-secret")
    assert b"incorrectly" in client.post("/password", new | {"old_password": "wrong"}).content
    assert b"is changed" in client.post("/password", new | {"old_password": PASSWORD}, follow=True).content
    assert client.get("/jobs").status_code == 200
    assert (sign_in().status_code, sign_in("another-long-secret").status_code) == (200, 302)


@pytest.mark.parametrize(
    ("header", "address", "is_honoured"),
    [
        ("X-Remote-User", "192.0.2.9", True),
        ("X-Remote-User", "::ffff:192.0.2.9", True),
        ("X-Remote-User", "198.51.100.9", False),
        ("X-Remote-User", "127.0.0.1", False),
        ("X-Other", "192.0.2.9", False),
        ("", "192.0.2.9", False),
    ],
)
def test_the_proxy_header_counts_only_when_on_and_from_a_listed_address(settings, header, address, is_honoured):
    settings.AUTH_HEADER, settings.TRUSTED_PROXIES = header, [ip_network("192.0.2.0/24")]
    headers = {"X-Remote-User": "boris", "X-Forwarded-For": "192.0.2.9"}
    statuses = [Client(REMOTE_ADDR=address).get(url, headers=headers).status_code for url in ("/jobs", "/api/v1/jobs")]
    assert statuses == ([200, 200] if is_honoured else [302, 401])


def test_a_session_by_proxy_follows_the_header(settings, client, jobs, ana):
    settings.AUTH_HEADER, settings.TRUSTED_PROXIES = "X-Remote-User", [ip_network("127.0.0.1")]
    page = client.get("/jobs", headers={"X-Remote-User": "ana"}).text
    assert "work-of-ana" in page and "Sign out" not in page
    page = client.get("/jobs", headers={"X-Remote-User": "boris"}).text
    assert "work-of-boris" in page and "work-of-ana" not in page
    assert client.get("/jobs").status_code == 302
    User.objects.filter(id=ana.id).update(is_active=False)
    assert client.get("/jobs", headers={"X-Remote-User": "ana"}).status_code == 302
