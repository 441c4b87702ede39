"""Undoes what a sync stored while this host's clock was ahead. The caller holds the write lock."""

from django.db.models import Case, F, Max, Q, When
from django.db.models.functions import Coalesce

from jobs.models import Cluster, Run
from jobs.record import LOST

# The hosts of several workers may differ by this much.
MAX_SKEW_SECONDS = 60
MIN_REREAD_SECONDS = 86_400


def take_back_future(now: int) -> None:
    """Moves cursors and runs' last words out of the future, so that the sync reads the truth again."""
    future = now + MAX_SKEW_SECONDS
    cursors = Cluster.objects.filter(synced_until__gt=future)
    was_ahead = cursors.exists()
    if was_ahead:
        clusters = list(cursors.values_list("name", flat=True))
        cursors.update(synced_until=_surely_read_until(clusters, now))

    # Only these runs have times from our clock. The lost ones have no index, and are not searched for every minute.
    unfinished = Q(end=None)
    if was_ahead:
        unfinished |= Q(state=LOST)
    # When a run was really last seen is not known, so it gets no time until Slurm speaks of it again.
    began = Coalesce("start", "submit")
    only_imported = Cluster.objects.filter(synced_until=None).values("name")
    runs = Run.objects.filter(unfinished, seen_at__gt=future).exclude(cluster__in=only_imported)
    runs.exclude(seen_at=began).update(
        seen_at=began,
        end=Case(When(state=LOST, then=began), default=F("end")),
        is_runaway=False,
        reason_at=None,
        change=Run.Change.CHANGED,
    )


def _surely_read_until(clusters: list[str], now: int) -> int:
    """Returns a time before the last sync, whose true time is unknown: it came after the last end that it read."""
    ended = Run.objects.filter(cluster__in=clusters, end__lte=now).exclude(state=LOST)
    last_end: int | None = ended.aggregate(last=Max("end"))["last"]
    return min(last_end or now, now - MIN_REREAD_SECONDS)
