"""The one HTTP session to Prometheus, and what its failures mean."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import orjson
import requests
from django.conf import settings
from prometheus_api_client import PrometheusConnect
from requests.auth import HTTPBasicAuth
from urllib3 import Retry

from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact

Series = dict[str, Any]

# Thanos's and VictoriaMetrics's words for "whole, raw data or none". Prometheus ignores them.
WHOLE_AND_RAW = {"partial_response": "false", "max_source_resolution": "0s", "deny_partial_response": "1"}
PARTIAL = re.compile(rb'"isPartial":\s*true')
TOO_MUCH = re.compile(r"too many|exceed|timed? ?out|limit|more than", re.I)


class PrometheusError(UserError):
    pass


class TooMuch(PrometheusError):
    """A smaller query may succeed."""


class Unanswered(PrometheusError):
    pass


class Prometheus:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/api/v1")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self.session = requests.Session()
        self.session.trust_env = False  # looking for proxies and .netrc costs a third of a small query
        self.session.verify = settings.PROMETHEUS_CA_FILE or True
        self.session.headers["Accept-Encoding"] = "identity"
        if parts.username is not None:
            # As bytes, or requests would send Latin-1.
            self.session.auth = HTTPBasicAuth(unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or ""))
        if settings.PROMETHEUS_TOKEN:
            self.session.headers["Authorization"] = f"Bearer {settings.PROMETHEUS_TOKEN}"
        self.session.headers.update(settings.PROMETHEUS_HEADERS)
        self.session.hooks["response"].append(self._check)
        self.connect = PrometheusConnect(self.url, session=self.session, retry=Retry(0, read=False))

    def query(self, expression: str, timeout: float) -> list[Series]:
        """A small query of the present."""
        try:
            result: list[Series] = self.connect.custom_query(expression, WHOLE_AND_RAW, timeout=max(timeout, 0.01))
        except (requests.RequestException, KeyError, TypeError) as error:
            raise self._failure(error) from None
        return result

    def fetch(self, path: str, form: dict[str, str], timeout: float) -> bytes:
        """An undecoded reply, for queries that are long or return much."""
        try:
            address, patience = f"{self.url}/api/v1/{path}", (min(timeout, 5), timeout)
            return self.session.post(address, form | WHOLE_AND_RAW, timeout=patience).content
        except requests.RequestException as error:
            raise self._failure(error) from None

    def decode(self, reply: bytes) -> list[Series]:
        try:
            result: list[Series] = orjson.loads(reply.decode(errors="replace"))["data"]["result"]
        except (ValueError, KeyError, TypeError) as error:
            raise self._failure(error) from None
        return result or []

    def too_slow(self) -> Unanswered:
        return Unanswered(f"Prometheus at {self.url} did not answer in time; check that it is healthy.")

    def _failure(self, error: Exception) -> PrometheusError:
        if isinstance(error, requests.Timeout) or "timed out" in str(error):
            return self.too_slow()
        if isinstance(error, requests.exceptions.SSLError):
            return PrometheusError(f"TLS with Prometheus at {self.url} failed; check GPUSTATS_PROMETHEUS_CA_FILE.")
        if isinstance(error, ValueError | KeyError | TypeError):
            return PrometheusError(f"{self.url} did not answer as Prometheus does; check PROMETHEUS_URL.")
        return PrometheusError(f"Cannot reach Prometheus at {self.url}; check that it runs, and PROMETHEUS_URL.")

    def _check(self, response: requests.Response, **_: Any) -> None:
        if response.is_redirect:
            target = response.headers["Location"].partition("?")[0]
            raise PrometheusError(f"{self.url} redirects to {target}; set PROMETHEUS_URL to Prometheus itself.")
        # requests would read the body in pieces of 10 kB.
        body = response._content = b"".join(response.iter_content(1 << 20))
        if response.status_code != 200:
            raise self._refusal(response)
        if b'"warnings"' in body or PARTIAL.search(body[:200] + body[-200:]):
            reply = _loads(body)
            if reply.get("warnings") or reply.get("isPartial"):
                said = "; ".join(map(str, reply.get("warnings") or ["isPartial"]))[:300]
                raise PrometheusError(f"Prometheus at {self.url} answered only in part ({said}); mend that and retry.")

    def _refusal(self, response: requests.Response) -> PrometheusError:
        status = response.status_code
        # Before it is cut, as half a secret would not be recognized.
        said = " ".join(redact(str(_loads(response.content).get("error") or response.text)[:10_000]).split())[:300]
        problem = f"Prometheus at {self.url} answered {status} ({said or response.reason})"
        if status in (401, 403):
            mend = "the password in PROMETHEUS_URL, GPUSTATS_PROMETHEUS_TOKEN or GPUSTATS_PROMETHEUS_HEADERS"
            return PrometheusError(f"{problem}; check {mend}.")
        if status in (413, 504) or (status != 429 and TOO_MUCH.search(said)):
            return TooMuch(f"{problem}; raise its query limits, or narrow GPU_METRICS_LABEL_FILTER.")
        return PrometheusError(f"{problem}; check it, PROMETHEUS_URL and the label filter.")


def _loads(body: bytes) -> dict[str, Any]:
    try:
        reply = orjson.loads(body.decode(errors="replace"))
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}


_shared = lru_cache(maxsize=4)(Prometheus)


def prometheus() -> Prometheus:
    if not settings.PROMETHEUS_URL:
        raise PrometheusError("No Prometheus is set; put its address in PROMETHEUS_URL.")
    return _shared(settings.PROMETHEUS_URL)
