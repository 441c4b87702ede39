"""The one HTTP session to Prometheus, and what its failures mean."""

import re
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode, urlsplit

import orjson
import requests
from django.conf import settings
from prometheus_api_client import PrometheusConnect
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from urllib3.exceptions import ReadTimeoutError

from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact

Series = dict[str, Any]

# Thanos's and VictoriaMetrics's words for "whole, raw data or none". Prometheus ignores them.
WHOLE_AND_RAW = {"partial_response": "false", "max_source_resolution": "0s", "deny_partial_response": "1"}
PARTIAL = re.compile(rb'"isPartial":\s*true')
# Servers have no status code for a query that is too large, so only their words tell.
TOO_MUCH = re.compile(r"too many|exceed|timed? ?out|limit|more than", re.I)
CONNECT_TIMEOUT_SECONDS = 5
CHUNK_BYTES = 1 << 20
MAX_QUOTED_CHARACTERS = 300


class PrometheusError(UserError):
    pass


class TooMuch(PrometheusError):
    """A smaller query may succeed."""


class Unanswered(PrometheusError):
    """No reply came in time."""


class Prometheus:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/api/v1")
        _, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{path}"
        self.session = requests.Session()
        self.session.trust_env = False  # looking for proxies and .netrc costs a third of a small query
        self.session.verify = self._verify = settings.PROMETHEUS_CA_FILE or True
        self.session.headers["Accept-Encoding"] = "identity"
        if parts.username is not None:
            # As bytes, or requests would send Latin-1.
            self.session.auth = HTTPBasicAuth(unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or ""))
        if settings.PROMETHEUS_TOKEN:
            self.session.headers["Authorization"] = f"Bearer {settings.PROMETHEUS_TOKEN}"
        self.session.headers.update(settings.PROMETHEUS_HEADERS)
        self.session.hooks["response"].append(self._check_reply)
        self.connect = PrometheusConnect(self.url, session=self.session, retry=Retry(0, read=False))

    def ping(self, timeout: float) -> None:
        """Raises an error unless the server answers the smallest of queries."""
        try:
            self.connect.custom_query("vector(1)", timeout=timeout)
        except (requests.RequestException, KeyError, TypeError) as error:
            raise self._failure(error) from None

    def query(self, expression: str, timeout: float) -> list[Series]:
        """Returns the result of a small query of the present.

        It goes straight to the session's adapter, as the session's own work would take as long as the query.
        """
        try:
            request = self._query_request.copy()
            request.url = f"{request.url}&{urlencode({'query': expression})}"
            adapter = self.session.get_adapter(self.url)
            response = adapter.send(request, timeout=max(timeout, 0.01), verify=self._verify)
            self._check_reply(response)
        except requests.RequestException as error:
            raise self._failure(error) from None
        return self.decode(response.content)

    @cached_property
    def _query_request(self) -> requests.PreparedRequest:
        return self.session.prepare_request(requests.Request("GET", f"{self.url}/api/v1/query", params=WHOLE_AND_RAW))

    def fetch(self, path: str, form: dict[str, str], timeout: float, method: str = "POST") -> bytes:
        """Returns an undecoded reply, for queries that are long or return much."""
        fields = form | WHOLE_AND_RAW
        try:
            with self.session.request(
                method,
                f"{self.url}/api/v1/{path}",
                params=fields if method == "GET" else None,
                data=None if method == "GET" else fields,
                timeout=(min(timeout, CONNECT_TIMEOUT_SECONDS), timeout),
                stream=True,
                hooks={"response": self._check_status},  # in place of the session's hook, which reads the body
            ) as response:
                # `response.content` reads 10 kB at a time, which takes about 40% more CPU time.
                body = b"".join(response.iter_content(CHUNK_BYTES))
        except requests.RequestException as error:
            raise self._failure(error) from None
        self._check_whole(body)
        return body

    def decode(self, reply: bytes) -> list[Series]:
        try:
            result: list[Series] = orjson.loads(reply.decode(errors="replace"))["data"]["result"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._failure(error) from None
        return result or []

    def decode_data(self, reply: bytes) -> object:
        """Returns the data of a reply that is not a query's."""
        return _loads(reply).get("data")

    def too_slow(self) -> Unanswered:
        return Unanswered(f"Prometheus at {self.url} did not answer in time", "check that it is healthy")

    def not_prometheus(self) -> PrometheusError:
        return PrometheusError(f"{self.url} did not answer as Prometheus does", "check PROMETHEUS_URL")

    def _failure(self, error: Exception) -> PrometheusError:
        if _is_timeout(error):
            return self.too_slow()
        if isinstance(error, requests.exceptions.SSLError):
            return PrometheusError(f"TLS with Prometheus at {self.url} failed", "check GPUSTATS_PROMETHEUS_CA_FILE")
        if isinstance(error, ValueError | KeyError | TypeError):
            return self.not_prometheus()
        return PrometheusError(f"Cannot reach Prometheus at {self.url}", "check that it runs, and PROMETHEUS_URL")

    def _check_reply(self, response: requests.Response, **_: Any) -> None:
        self._check_status(response)
        self._check_whole(response.content)

    def _check_status(self, response: requests.Response, **_: Any) -> None:
        if response.is_redirect:
            target = response.headers["Location"].partition("?")[0]  # its query may hold a secret
            raise PrometheusError(f"{self.url} redirects to {target}", "set PROMETHEUS_URL to Prometheus itself")
        if response.status_code != 200:
            raise self._refusal(response)

    def _check_whole(self, body: bytes) -> None:
        """Refuses a reply that lacks some of the data."""
        may_be_partial = b'"warnings"' in body or PARTIAL.search(body[:200] + body[-200:])
        if not may_be_partial:
            return  # nearly every reply, which is spared a second decoding
        reply = _loads(body)
        if reply.get("warnings") or reply.get("isPartial"):
            warnings = reply.get("warnings") or ["isPartial"]
            said = "; ".join(map(str, warnings))[:MAX_QUOTED_CHARACTERS]
            raise PrometheusError(f"Prometheus at {self.url} answered only in part ({said})", "fix that and retry")

    def _refusal(self, response: requests.Response) -> PrometheusError:
        status = response.status_code
        said = _error_text(response)
        cause = f"Prometheus at {self.url} answered {status} ({said or response.reason})"
        if status in (401, 403):
            fix = "check the password in PROMETHEUS_URL, GPUSTATS_PROMETHEUS_TOKEN or GPUSTATS_PROMETHEUS_HEADERS"
            return PrometheusError(cause, fix)
        if status in (413, 504) or (status != 429 and TOO_MUCH.search(said)):
            return TooMuch(cause, "raise its query limits, or narrow GPU_METRICS_LABEL_FILTER")
        return PrometheusError(cause, "check it, PROMETHEUS_URL and the label filter")


def _is_timeout(error: Exception) -> bool:
    """Looks inside the error too, as requests wraps a timeout in mid-reply in a ConnectionError."""
    if isinstance(error, requests.Timeout | ReadTimeoutError | TimeoutError):
        return True
    return any(_is_timeout(inner) for inner in error.args if isinstance(inner, Exception))


def _error_text(response: requests.Response) -> str:
    """Returns the server's own words for a refusal, on one short line."""
    text = str(_loads(response.content).get("error") or response.text)
    text = redact(text[:10_000])  # before it is cut short, as half a secret would not be recognized
    return " ".join(text.split())[:MAX_QUOTED_CHARACTERS]


def _loads(body: bytes) -> dict[str, Any]:
    try:
        reply = orjson.loads(body.decode(errors="replace"))
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}


_shared = lru_cache(maxsize=4)(Prometheus)


def prometheus() -> Prometheus:
    """Returns the client that this process shares."""
    if not settings.PROMETHEUS_URL:
        raise PrometheusError("No Prometheus is set", "put its address in PROMETHEUS_URL")
    return _shared(settings.PROMETHEUS_URL)
