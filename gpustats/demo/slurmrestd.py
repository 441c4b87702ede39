"""A loopback stand-in for slurmrestd, which answers the requests that a sync needs."""

import contextlib
import json
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from gpustats.demo import slurm_records
from gpustats.demo.hardware import NODES, Node
from gpustats.demo.series import DAY

VERSION = "v0.0.38"
META = {"Slurm": {"version": {"major": 22, "minor": 5, "micro": 8}, "release": "22.05.8"}}


@contextlib.contextmanager
def serving(since: int) -> Iterator[dict[str, str]]:
    """Yields the settings that lead the service here. Jobs that ended before `since` are unknown."""
    token = secrets.token_urlsafe()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, token, since)) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield {
                "SLURM_PROTOCOL": "http",
                "SLURM_SERVER": "127.0.0.1",
                "SLURM_SERVER_PORT": str(server.server_port),
                "SLURM_API_VERSION": VERSION,
                "SLURM_API_ACCOUNT": "demo",
                "SLURM_API_TOKEN": token,
            }
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def __init__(self, token: str, since: int, *arguments: Any) -> None:
        self.token = token
        self.since = since
        super().__init__(*arguments)

    def do_GET(self) -> None:
        now = int(time.time())
        url = urlsplit(self.path)
        path = url.path.rstrip("/")
        given_token = self.headers.get("X-SLURM-USER-TOKEN", "")
        if not secrets.compare_digest(given_token.encode(), self.token.encode()):
            self.reply(401, "text/plain", "Authentication failure")
        elif path == f"/slurm/{VERSION}/ping":
            self.reply_json(VERSION, pings=[{"hostname": "demo", "ping": "UP", "status": 0, "mode": "primary"}])
        elif path == f"/slurm/{VERSION}/jobs":
            self.reply_json(VERSION, jobs=slurm_records.queue(now))
        elif path == f"/slurm/{VERSION}/nodes":
            self.reply_json(VERSION, nodes=[_node(node, self.since) for node in NODES])
        elif path == f"/slurmdb/{VERSION}/jobs":
            self.reply_history(dict(parse_qsl(url.query)), now)
        else:
            self.reply(404, "text/plain", "The demo's Slurm has no such URL")

    def reply_history(self, query: dict[str, str], now: int) -> None:
        try:
            start = _seconds(query.get("start_time", str(now // DAY * DAY)))
            end = _seconds(query.get("end_time", str(now)))
        except ValueError:
            self.reply(400, "text/plain", "start_time and end_time must be ISO times or epoch seconds")
            return
        self.reply_json(f"db{VERSION}", jobs=slurm_records.history(max(start, self.since), end, now))

    def reply_json(self, plugin: str, **fields: object) -> None:
        meta = META | {"plugin": {"type": f"openapi/{plugin}"}}
        self.reply(200, "application/json", json.dumps({"meta": meta, "errors": [], **fields}))

    def reply(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the demo's terminal."""


def _node(node: Node, drained_since: int) -> dict[str, object]:
    counts = Counter(device.gres for device in node.devices())
    return {
        "name": node.name,
        "partitions": [node.partition],
        "gres": ",".join(f"gpu:{kind}:{count}" for kind, count in counts.items()),
        "state": "idle" if node.drain_reason else "mixed",
        "state_flags": ["DRAIN"] if node.drain_reason else [],
        "reason": node.drain_reason,
        "reason_changed_at": drained_since if node.drain_reason else 0,
    }


def _seconds(text: str) -> int:
    text = text.removeprefix("uts")
    if text.isdecimal():
        return int(text)
    moment = datetime.fromisoformat(text)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
