"""Live queries share one short deadline, and stop asking a Prometheus that hangs until it is back."""

import hashlib
import threading
import time

from django.core.cache import cache

from gpustats.lib.deadlines import within
from gpustats.telemetry.client import Prometheus, PrometheusError, Series, Unanswered, prometheus
from gpustats.telemetry.screening import screen

BUDGET_SECONDS = 2.0
MAX_WATCH_SECONDS = 3600
HUNG_MARK_SECONDS = 10  # renewed by the watcher, so that the mark lapses if the watcher's process dies


class Asker:
    """Makes the queries of one request, which together may take BUDGET_SECONDS."""

    def __init__(self) -> None:
        self.deadline = time.monotonic() + BUDGET_SECONDS

    def __call__(self, expression: str, timeout: float = BUDGET_SECONDS) -> list[Series]:
        server = prometheus()
        hung_key = "hung:" + hashlib.sha256(server.url.encode()).hexdigest()
        seconds_left = self.deadline - time.monotonic()
        if seconds_left <= 0 or cache.get(hung_key):
            raise Unanswered(f"Prometheus at {server.url} is not answering", "check that it is healthy")
        try:
            result = _query_within(min(timeout, seconds_left), server, expression)
        except Unanswered:
            is_budget_spent = timeout >= seconds_left
            if is_budget_spent and cache.add(hung_key, True, HUNG_MARK_SECONDS):
                threading.Thread(target=_watch, args=(server, hung_key), daemon=True).start()
            raise
        return screen(result).readable


def _query_within(seconds: float, server: Prometheus, expression: str) -> list[Series]:
    """Queries with a limit on the whole time. A socket's timeout starts afresh with every byte."""
    try:
        return within(seconds, lambda: server.query(expression, seconds))
    except TimeoutError:
        raise server.too_slow() from None


def _watch(server: Prometheus, hung_key: str) -> None:
    """Keeps Prometheus marked as hung for as long as it is."""
    for _ in range(int(MAX_WATCH_SECONDS / BUDGET_SECONDS)):
        if not _hangs(server):
            break
        cache.set(hung_key, True, HUNG_MARK_SECONDS)
    cache.delete(hung_key)


def _hangs(server: Prometheus) -> bool:
    try:
        _query_within(BUDGET_SECONDS, server, "vector(1)")
    except Unanswered:
        return True
    except PrometheusError:
        pass  # it fails at once, which costs requests nothing
    return False
