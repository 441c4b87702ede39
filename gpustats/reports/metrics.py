"""Figures about the whole ledger, for monitoring."""

import hashlib
import time
from dataclasses import dataclass

from django.conf import settings
from django.core.cache import cache
from django.db.models import Case, Count, F, QuerySet, Sum, Value, When
from django.db.models.functions import Greatest

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import lock
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Hour, Job, Node
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage import totals as usage
from jobs.models import Run

BOUNDS = (10, 60, 300, 900, *(hours * HOUR for hours in (1, 4, 12, 24, 72, 168)))
SHORTEST_KEPT, LONGEST_KEPT = 60, 600


@dataclass
class Spread:
    """Durations. `counts` has those up to each of BOUNDS and over the one before, and last the longer ones."""

    counts: list[int]
    seconds: int = 0


@dataclass
class Totals:
    """Every key is a cluster, or starts with one."""

    jobs: dict[tuple[str, str], int]  # by state
    gpu_seconds: dict[tuple[str, str], float]  # by account, like the next
    wasted_seconds: dict[tuple[str, str], float]
    coverage: dict[str, float]
    run_times: dict[str, Spread]
    queue_waits: dict[str, Spread]


def dropped_readings() -> int:
    return Hour.objects.aggregate(total=Sum("dropped"))["total"] or 0


def cards_by_model() -> dict[tuple[str, str], int]:
    present = Node.objects.filter(last_seen__gt=lock.state().horizon - QUIET_SECONDS)
    return {
        (cluster, model): cards
        for cluster, model, cards in present.values_list("cluster", "model").annotate(Sum("cards"))
    }


def totals() -> Totals:
    """These read every job, so they are kept for a hundred times as long as they took."""
    key = hashlib.sha256(f"totals {settings.SECRET_KEY}".encode()).hexdigest()  # sites may share a Redis
    found: Totals | None = cache.get(key)
    if found is None:
        began, found = time.monotonic(), _add_up()
        cache.set(key, found, min(max(100 * (time.monotonic() - began), SHORTEST_KEPT), LONGEST_KEPT))
    return found


def _add_up() -> Totals:
    started = Run.objects.filter(has_gpus=True, start__isnull=False)
    run_times = _spreads(started.filter(end__isnull=False), F("end") - F("start") - F("suspended_seconds"))
    found = Totals({}, {}, {}, _coverage(), run_times, _spreads(started, F("start") - F("submit")))
    groups = Job.objects.values_list("cluster", "state", "account")
    for cluster, state, account, jobs, gpu, busy in groups.annotate(
        jobs=Count("*"), gpu=Sum("gpu_seconds"), busy=Sum("busy_seconds")
    ):
        found.jobs[cluster, state] = found.jobs.get((cluster, state), 0) + jobs
        if gpu:  # else nothing was measured, which is not zero use
            key = cluster, account
            found.gpu_seconds[key] = found.gpu_seconds.get(key, 0) + gpu
            found.wasted_seconds[key] = found.wasted_seconds.get(key, 0) + max(gpu - busy, 0)
    return found


def _coverage() -> dict[str, float]:
    """Of the last hour captured, so that a stalled capture does not pass for a silent exporter."""
    if not (cursor := lock.state().cursor):
        return {}
    lines = usage.usage(EVERYTHING, JobFilter(start=cursor - HOUR, end=cursor), "cluster")
    amounts = {cluster: line.amounts for cluster, line in lines.items()}
    return {cluster: min(one.measured / one.held, 1) for cluster, one in amounts.items() if one.held > 0}


def _spreads(runs: QuerySet[Run], duration: object) -> dict[str, Spread]:
    bucket = Case(*(When(seconds__lte=bound, then=index) for index, bound in enumerate(BOUNDS)), default=len(BOUNDS))
    groups = runs.alias(seconds=Greatest(duration, Value(0))).annotate(bucket=bucket).values_list("cluster", "bucket")
    found: dict[str, Spread] = {}
    for cluster, index, count, seconds in groups.annotate(count=Count("*"), total=Sum(Greatest(duration, Value(0)))):
        spread = found.setdefault(cluster, Spread([0] * (len(BOUNDS) + 1)))
        spread.counts[index] = count
        spread.seconds += int(seconds)
    return found
