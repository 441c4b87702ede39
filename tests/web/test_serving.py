"""The real server, asked as a reverse proxy would ask it."""

import http.client
import re
import subprocess
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

import pytest

from tests.support.product import PROGRAM, installed
from tests.support.services import free_port

SITE, PASSWORD = "https://hpc.example.org", "a-long-enough-secret"


@pytest.fixture(scope="module")
def product():
    with installed(GPUSTATS_URL=f"{SITE}/gpu") as product:
        arguments = ("createsuperuser", "--no-input", "--username", "admin", "--email", "")
        product.run(*arguments, DJANGO_SUPERUSER_PASSWORD=PASSWORD)
        with product.serving():
            yield product


class Proxy:
    def __init__(self, product, strips=False, scheme="https"):
        self.address, self.strips, self.scheme = urlsplit(product.url).netloc, strips, scheme
        self.cookies = SimpleCookie()

    def ask(self, path, form=None):
        assert path.startswith("/gpu"), f"{path} lacks the prefix"
        headers = {"X-Forwarded-Proto": self.scheme, "X-Forwarded-For": "192.0.2.1", "Origin": SITE}
        headers["Cookie"] = "; ".join(f"{name}={cookie.value}" for name, cookie in self.cookies.items())
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        connection = http.client.HTTPConnection(self.address, timeout=120)
        path = path.removeprefix("/gpu") if self.strips else path
        connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        connection.close()
        for line in reply.headers.get_all("Set-Cookie", []):
            self.cookies.load(line)
        return reply


@pytest.mark.parametrize("strips", [False, True])
def test_pages_and_their_files_are_served_under_a_prefix_with_secure_cookies(product, strips):
    proxy = Proxy(product, strips)
    address = proxy.ask("/gpu/jobs").headers["Location"]
    assert address == "/gpu/signin?next=/gpu/jobs"
    token = re.search(r'csrfmiddlewaretoken" value="(\w+)', proxy.ask(address).text)[1]
    reply = proxy.ask(address, {"username": "admin", "password": PASSWORD, "csrfmiddlewaretoken": token})
    assert reply.headers["Location"] == "/gpu/jobs"
    assert [(cookie["secure"], cookie["path"]) for cookie in proxy.cookies.values()] == [(True, "/gpu")] * 2
    assert proxy.cookies["gpustats_session"]["httponly"]
    pages = "".join(proxy.ask(f"/gpu/{path}").text for path in ("", "jobs", "usage", "admin/"))
    found = set(re.findall(r'(?:href|src|hx-get|data-url)="(/[^"]*)"', pages))
    assert {"/gpu/static/gpustats/page.js", "/gpu/static/admin/css/base.css"} <= found
    found.remove("/gpu/admin/password_change/")  # it leads to our own form, which slows wrong guesses
    assert proxy.ask("/gpu/admin/password_change/").headers["Location"] == "/gpu/password"
    assert {url: proxy.ask(url.replace("&amp;", "&")).status for url in found} == dict.fromkeys(found, 200)


def test_pages_asked_for_without_https_are_sent_to_it(product):
    assert Proxy(product, scheme="http").ask("/gpu/jobs").headers["Location"] == f"{SITE}/gpu/jobs"
    assert product.get("/api/v1/jobs")["results"] == []


def test_the_first_start_says_how_to_make_the_admin():
    with installed() as product:
        command = [PROGRAM, "serve", "--no-capture", "--bind", f"127.0.0.1:{free_port()}"]
        with subprocess.Popen(command, env=product.env, cwd=product.folder, stdout=subprocess.PIPE, text=True) as serve:
            first = serve.stdout.readline()  # the greeting is flushed as a whole
            serve.terminate()
            assert "gpustats createsuperuser" in first + serve.stdout.read()
