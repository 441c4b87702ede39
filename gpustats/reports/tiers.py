"""Where the present comes from: recording rules, else raw series, else the database."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from django.conf import settings
from django.core.cache import cache

from gpustats.telemetry.client import PrometheusError

T = TypeVar("T")
Tier = Literal["rules", "direct", "database"]
CACHE_SECONDS = 14


@dataclass(frozen=True)
class Answer(Generic[T]):
    tier: Tier  # where the rows came from; with no rows, the last tier of Prometheus that was asked
    rows: list[T]
    failure: PrometheusError | None = None  # why Prometheus gave no answer


def first_answer(
    *,
    rules: Callable[[], list[T] | None] | None = None,
    direct: Callable[[], list[T]],
    database: Callable[[bool], list[T]] | None = None,
) -> Answer[T]:
    """Asks the three tiers in order, and returns the first answer. A route leaves out a tier that cannot help it.

    `rules` returns None when it does not know. `database` is told whether Prometheus answered.
    """
    tier: Tier = "rules"
    rows = rules() if rules else None

    failure = None
    if rows is None:
        tier = "direct"
        try:
            rows = direct()
        except PrometheusError as error:
            rows = []
            failure = error

    if not rows and database and settings.HISTORY_ENABLED:
        rows = database(failure is None)
        if rows:
            tier = "database"

    return Answer(tier, rows, failure)


def relies_on_prometheus() -> bool:
    """Returns False for a site that has only stored history, where the database has the last word."""
    return bool(settings.PROMETHEUS_URL) or not settings.HISTORY_ENABLED


def in_live_cluster(column: str) -> dict[str, str]:
    """Returns the lookup that holds stored rows to the cluster that the label filter chooses, if it does."""
    cluster = settings.LIVE_FILTER.cluster
    return {} if cluster is None else {column: cluster}


def cached(name: str, compute: Callable[[], T]) -> T:
    """Returns a value that was computed in the last CACHE_SECONDS.

    All workers and callers share it, so either hide names afterwards or say in `name` who may see them.
    """
    identity = (name, settings.PROMETHEUS_URL, settings.LIVE_FILTER, settings.HISTORY_ENABLED, settings.SECRET_KEY)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    value: T | None = cache.get(key)
    if value is None:
        began = time.monotonic()
        value = compute()
        age = time.monotonic() - began
        cache.set(key, value, max(CACHE_SECONDS - age, 1))
    return value
