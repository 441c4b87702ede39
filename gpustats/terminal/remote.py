"""The API over HTTP."""

import os
from urllib.parse import urlsplit

import requests

from gpustats.lib.errors import UserError
from gpustats.terminal.source import Source, Unavailable

TIMEOUT = (5, 120)


class Remote(Source):
    def __init__(self, url: str, token: str) -> None:
        parts = urlsplit(url)
        self.url = parts._replace(path=parts.path.rstrip("/"), query="", fragment="").geturl()
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.session = requests.Session()
        self.session.trust_env = False  # a login node's proxy is for the internet, and must not see the token
        self.session.verify = os.environ.get("SSL_CERT_FILE") or True
        self.session.headers["x-api-key"] = token

    def body(self, route: str, query: dict[str, str | None]) -> bytes:
        sent = {name: os.fsencode(value) for name, value in query.items() if value is not None}
        try:
            reply = self.session.get(f"{self.url}/api/v1/{route}", params=sent, timeout=TIMEOUT, allow_redirects=False)
        except requests.exceptions.SSLError:
            raise UserError(f"TLS with {self.name} failed; name your site's CA file in SSL_CERT_FILE.") from None
        except requests.RequestException as error:
            cause = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
            raise Unavailable(f"gpustats at {self.name} {cause}; check that it runs, and the address.") from None
        kind = reply.headers.get("Content-Type", "")
        if reply.ok and kind.startswith("text/csv") and query.get("format") == "csv":
            return reply.content
        try:
            body = reply.json()
        except ValueError:
            body = None
        if reply.status_code == 200 and isinstance(body, dict):
            return reply.content
        raise self._refusal(reply, body.get("message") if isinstance(body, dict) else None)

    def _refusal(self, reply: requests.Response, message: object) -> UserError:
        if reply.is_redirect:
            target = reply.headers["Location"].partition("?")[0]
            return UserError(f"{self.name} redirects to {target}; give the address of gpustats itself.")
        kind = Unavailable if reply.status_code >= 500 else UserError
        if not message:
            return kind(f"{self.name} answered {reply.status_code}, and not as gpustats does; check the address.")
        if reply.status_code in (401, 403):
            return UserError(f"{str(message).rstrip('.')}; ask an admin for another GPUSTATS_TOKEN.")
        return kind(str(message))
