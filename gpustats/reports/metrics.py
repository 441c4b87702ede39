"""Figures about the whole ledger, for monitoring."""

import hashlib
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings
from django.core.cache import cache
from django.db.models import Case, Count, F, QuerySet, Sum, Value, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Greatest

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import lock, parts
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Hour, Job, Node
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.prices import PriceList
from gpustats.ledger.usage.totals import usage
from gpustats.lib import times
from jobs.models import Run

BUCKET_BOUNDS_SECONDS = (10, 60, 300, 900, HOUR, 4 * HOUR, 12 * HOUR, 24 * HOUR, 72 * HOUR, 168 * HOUR)
MIN_CACHE_SECONDS = 60
MAX_CACHE_SECONDS = 600


@dataclass
class Histogram:
    """How many durations fall in each bucket. The counts are not cumulative, and the last has no upper bound."""

    counts: list[int]
    total_seconds: int = 0


@dataclass
class Totals:
    """Every key is a cluster, or starts with one."""

    jobs: dict[tuple[str, str], int]  # by state
    gpu_seconds: dict[tuple[str, str], float]  # by account
    wasted_seconds: dict[tuple[str, str], float]  # by account
    coverage: dict[str, float]
    run_times: dict[str, Histogram]
    queue_waits: dict[str, Histogram]


def dropped_readings() -> int:
    return Hour.objects.aggregate(total=Sum("dropped"))["total"] or 0


def cards_by_model() -> dict[tuple[str, str], int]:
    present = Node.objects.filter(last_seen__gt=lock.state().horizon - QUIET_SECONDS)
    sums = present.values_list("cluster", "model").annotate(Sum("cards"))
    return {(cluster, model): cards for cluster, model, cards in sums}


def totals() -> Totals:
    """Returns the totals of all jobs. They read every job, so they are cached a hundred times as long as they took."""
    key = hashlib.sha256(f"totals {settings.SECRET_KEY}".encode()).hexdigest()  # sites may share a Redis
    result: Totals | None = cache.get(key)
    if result is None:
        began = time.monotonic()
        result = _add_up()
        cache_seconds = max(100 * (time.monotonic() - began), MIN_CACHE_SECONDS)
        cache.set(key, result, min(cache_seconds, MAX_CACHE_SECONDS))
    return result


@one_state()
def _add_up() -> Totals:
    jobs: dict[tuple[str, str], int] = defaultdict(int)
    gpu_seconds: dict[tuple[str, str], float] = defaultdict(float)
    wasted_seconds: dict[tuple[str, str], float] = defaultdict(float)
    groups = Job.objects.values_list("cluster", "state", "account", "other_accounts")
    sums = groups.annotate(count=Count("*"), gpu=Sum("gpu_seconds"), busy=Sum("busy_seconds"))
    for cluster, state, account, other_accounts, count, gpu, busy in sums:
        jobs[cluster, state] += count
        if gpu and not other_accounts:  # nothing measured is not zero use
            gpu_seconds[cluster, account] += gpu
            wasted_seconds[cluster, account] += max(gpu - busy, 0)

    # A job that was requeued into another account counts for each by its runs.
    moved = Job.objects.filter(id__in=Job.objects.filter(parts.MOVED).values("id"))
    for entry in entries_between(moved, [0, times.LATEST], PriceList()):
        if entry.amounts.gpu:
            payer = entry.owner.cluster, entry.owner.account
            gpu_seconds[payer] += entry.amounts.gpu
            wasted_seconds[payer] += max(entry.amounts.gpu - entry.amounts.busy, 0)

    started = Run.objects.filter(has_gpus=True, start__isnull=False)
    ended = started.filter(end__isnull=False)
    return Totals(
        jobs=dict(jobs),
        gpu_seconds=dict(gpu_seconds),
        wasted_seconds=dict(wasted_seconds),
        coverage=_coverage(),
        run_times=_histograms(ended, F("end") - F("start") - F("suspended_seconds")),
        queue_waits=_histograms(started, F("start") - F("submit")),
    )


def _coverage() -> dict[str, float]:
    """Returns the coverage of the last hour captured, so that a stalled capture does not pass for a silent exporter."""
    cursor = lock.state().cursor
    if not cursor:
        return {}
    last_hour = JobFilter(start=cursor - HOUR, end=cursor)
    coverage = {}
    for cluster, group in usage(EVERYTHING, last_hour, "cluster").items():
        if group.amounts.held > 0:
            coverage[cluster] = min(group.amounts.measured / group.amounts.held, 1)
    return coverage


def _histograms(runs: QuerySet[Run], duration: Combinable) -> dict[str, Histogram]:
    """Sorts the runs of each cluster into buckets by a duration."""
    seconds = Greatest(duration, Value(0))
    bounded = [When(seconds__lte=bound, then=index) for index, bound in enumerate(BUCKET_BOUNDS_SECONDS)]
    bucket = Case(*bounded, default=len(bounded))
    groups = runs.alias(seconds=seconds).annotate(bucket=bucket).values_list("cluster", "bucket")
    histograms: dict[str, Histogram] = {}
    for cluster, index, count, total_seconds in groups.annotate(count=Count("*"), total=Sum(seconds)):
        histogram = histograms.setdefault(cluster, Histogram(counts=[0] * (len(bounded) + 1)))
        histogram.counts[index] = count
        histogram.total_seconds += int(total_seconds)
    return histograms
