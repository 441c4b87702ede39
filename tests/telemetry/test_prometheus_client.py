"""A real Prometheus where it can play the part; a stand-in for what only Thanos, Mimir or a proxy says."""

import base64
import json
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from gpustats.lib.redaction import redact
from gpustats.telemetry.client import Prometheus, PrometheusError, TooMuch, Unanswered
from tests.support.services import free_port, prometheus, running

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.asked = self.headers, parse_qs(form or urlsplit(self.path).query)
        status, body = self.server.reply
        self.send_response(status)
        self.send_header("Location", "/sign-in?next=secret")
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.reply = f"127.0.0.1:{server.server_port}", (200, EMPTY)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["live", "bulk"])
def ask(request):
    def ask(url, expression="vector(7)"):
        client = Prometheus(url)
        if request.param == "live":
            return client.query(expression, 30)
        return client.decode(client.fetch("query", {"query": expression}, 30))

    return ask


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (folder / "empty.yml").touch()
    flags = ["--config.file=empty.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    url = f"http://{address}/hpc/prom"
    with running(["prometheus", *flags, "--web.route-prefix=/hpc/prom"], f"{url}/-/ready", cwd=folder):
        yield url


@pytest.mark.parametrize("ending", ["", "/", "/api/v1"])
def test_the_address_may_carry_a_path_prefix(prefixed, ask, ending):
    assert ask(prefixed + ending)[0]["value"][1] == "7"


def test_the_servers_own_error_is_shown(prefixed, ask):
    with pytest.raises(PrometheusError, match=r"400 .*parse error"):
        ask(prefixed, "up{")


def test_a_query_over_the_sample_limit_may_be_split(ask):
    with prometheus("--query.max-samples=1") as url, pytest.raises(TooMuch, match="too many samples"):
        ask(url, "vector(1)[1h:1m]")


def test_basic_auth_is_sent_as_utf8(gateway, ask):
    ask(f"http://me:p%40ss%2F%E2%82%AC@{gateway.address}")
    assert gateway.asked[0]["Authorization"] == "Basic " + base64.b64encode("me:p@ss/€".encode()).decode()


def test_the_token_and_headers_are_sent_and_whole_raw_data_asked_for(gateway, ask, settings):
    settings.PROMETHEUS_TOKEN, settings.PROMETHEUS_HEADERS = "t0ken", {"X-Scope-OrgID": "hpc"}
    ask(f"http://{gateway.address}")
    headers, form = gateway.asked
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Bearer t0ken", "hpc")
    assert (form["partial_response"], form["max_source_resolution"]) == (["false"], ["0s"])


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (200, EMPTY | {"warnings": ["store s3 is down"]}, "store s3 is down"),
        (200, EMPTY | {"isPartial": True}, "only in part"),
        (200, "<html>Grafana</html>", "PROMETHEUS_URL"),
        (200, [], "PROMETHEUS_URL"),
        (302, "", "redirects to /sign-in;"),
        (401, "no org id\n", "no org id.*GPUSTATS_PROMETHEUS_HEADERS"),
        (502, "", "Bad Gateway"),
    ],
)
def test_a_reply_that_is_not_whole_is_refused_and_explained(gateway, ask, status, body, said):
    gateway.reply = status, body
    with pytest.raises(PrometheusError, match=said) as raised:
        ask(f"http://me:hunter2@{gateway.address}")
    assert "hunter2" not in str(raised.value)


def test_a_secret_that_the_server_repeats_is_hidden(gateway, ask, settings):
    settings.SECRETS, gateway.reply = ["t0ken"], (403, "bad header: Bearer t0ken")
    with pytest.raises(PrometheusError) as raised:
        ask(f"http://{gateway.address}")
    assert "bad header: Bearer ***" in redact(str(raised.value))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_certificate_is_trusted_only_with_its_ca_file(gateway, ask, settings, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    gateway.get_request = lambda: (context.wrap_socket(gateway.socket.accept()[0], server_side=True), ("", 0))
    with pytest.raises(PrometheusError, match="GPUSTATS_PROMETHEUS_CA_FILE"):
        ask(f"https://{gateway.address}")
    settings.PROMETHEUS_CA_FILE = str(tmp_path / "ca")
    assert ask(f"https://{gateway.address}") == []


def test_a_reply_that_stalls_halfway_is_a_timeout():
    is_over = threading.Event()

    class Stalling(Handler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            self.wfile.write(b"{")
            is_over.wait(30)

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(Unanswered):
            Prometheus(f"http://127.0.0.1:{server.server_port}").fetch("query", {}, 0.5)
        is_over.set()
