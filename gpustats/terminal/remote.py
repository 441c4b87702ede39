"""The API over HTTP."""

import os
from urllib.parse import urlsplit

import requests

from gpustats.lib.errors import UserError
from gpustats.terminal.source import Shape, Source, Unavailable

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 120


class TokenRefused(UserError):
    """gpustats does not accept the credentials."""


class Remote(Source):
    def __init__(self, url: str, token: str = "", token_fix: str = "ask an admin for another GPUSTATS_TOKEN") -> None:
        self.token_fix = token_fix
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        credentials, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        self.name = f"{parts.scheme}://{host}{path}"  # for messages
        self.has_credentials = bool(credentials)
        self.session = requests.Session()
        self.session.trust_env = False  # a login node's proxy is for the internet, and must not see the token
        self.session.verify = os.environ.get("SSL_CERT_FILE") or True
        self.session.headers["x-api-key"] = token

    def body(self, route: str, query: dict[str, str | None]) -> bytes:
        reply = self._send("GET", route, query, {})
        is_csv = reply.headers.get("Content-Type", "").startswith("text/csv")
        if reply.ok and is_csv and query.get("format") == "csv":
            return reply.content
        self._json(reply)
        return reply.content

    def post(self, route: str, headers: dict[str, str] | None = None) -> Shape:
        return self._json(self._send("POST", route, {}, headers or {}))

    def _json(self, reply: requests.Response) -> Shape:
        """Returns the reply's body, or raises the error that explains a refusal."""
        try:
            body = reply.json()
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise self._refusal(reply, None)
        if reply.status_code != 200:
            raise self._refusal(reply, body.get("message"))
        return body

    def _send(
        self, method: str, route: str, query: dict[str, str | None], headers: dict[str, str]
    ) -> requests.Response:
        url = f"{self.url}/api/v1/{route}"
        given = {name: os.fsencode(value) for name, value in query.items() if value is not None}
        timeout = (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
        try:
            return self.session.request(
                method, url, params=given, headers=headers, timeout=timeout, allow_redirects=False
            )
        except requests.exceptions.SSLError:
            raise UserError(f"TLS with {self.name} failed", "name your site's CA file in SSL_CERT_FILE") from None
        except requests.RequestException as error:
            cause = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
            raise Unavailable(f"gpustats at {self.name} {cause}", "check that it runs, and the address") from None

    def _refusal(self, reply: requests.Response, message: object) -> UserError:
        if reply.is_redirect:
            target, _, _query = reply.headers["Location"].partition("?")
            return UserError(f"{self.name} redirects to {target}", "give the address of gpustats itself")
        if not message:
            return self._proxy_refusal(reply.status_code)
        error_type = Unavailable if reply.status_code >= 500 else UserError
        if reply.status_code in (401, 403) and self.token_fix:
            error_type = TokenRefused if reply.status_code == 401 else UserError
            return error_type(str(message).rstrip("."), self.token_fix)
        return error_type(str(message))

    def _proxy_refusal(self, status: int) -> UserError:
        """Explains an answer that is not gpustats', and so is from a proxy in front of it, or from another site."""
        proxy = f"A proxy at {self.name}"
        if status == 401 and self.has_credentials:
            return UserError(f"{proxy} refused the user name and password in the address (401)", "correct them")
        if status == 401:
            return UserError(
                f"{proxy} asks for its own sign-in (401), so your token did not reach gpustats",
                "ask an admin to let /api/ through, or for basic auth put user:password@ in the address",
            )
        if status == 403:
            return UserError(f"{proxy} refused the request (403)", "ask an admin to let /api/ through")
        if status in (502, 503, 504):
            return Unavailable(f"{proxy} answered {status}, as gpustats is not answering it", "check that it runs")
        error_type = Unavailable if status >= 500 else UserError
        return error_type(f"{self.name} answered {status}, and not as gpustats does", "check the address")
