"""Live queries share one short deadline, and stop asking a Prometheus that hangs until it is back."""

import hashlib
import threading
import time

from django.core.cache import cache

from gpustats.lib.deadlines import within
from gpustats.telemetry.client import Prometheus, PrometheusError, Series, Unanswered, prometheus
from gpustats.telemetry.screening import screen

BUDGET = 2.0
WATCH_FOR = 3600
HUNG_FOR = 10  # renewed by the watcher, so that it lapses if the watcher's process dies


class Asker:
    """The queries of one request."""

    def __init__(self) -> None:
        self.deadline = time.monotonic() + BUDGET

    def __call__(self, expression: str, timeout: float = BUDGET) -> list[Series]:
        server = prometheus()
        key = "hung:" + hashlib.sha256(server.url.encode()).hexdigest()
        left = self.deadline - time.monotonic()
        if left <= 0 or cache.get(key):
            raise Unanswered(f"Prometheus at {server.url} is not answering; check that it is healthy.")
        try:
            return screen(_query_within(min(timeout, left), server, expression)).readable
        except Unanswered:
            if timeout >= left and cache.add(key, True, HUNG_FOR):
                threading.Thread(target=_watch, args=(server, key), daemon=True).start()
            raise


def _query_within(seconds: float, server: Prometheus, expression: str) -> list[Series]:
    """A socket's timeout is not enough, since it starts afresh with every byte."""
    try:
        return within(seconds, lambda: server.query(expression, seconds))
    except TimeoutError:
        raise server.too_slow() from None


def _watch(server: Prometheus, key: str) -> None:
    for _ in range(int(WATCH_FOR / BUDGET)):
        try:
            _query_within(BUDGET, server, "vector(1)")
        except Unanswered:
            cache.set(key, True, HUNG_FOR)
            continue
        except PrometheusError:
            pass  # it fails at once, which costs requests nothing
        break
    cache.delete(key)
