"""The stretch of time that a mail may tell of: no history, and nothing whose figures may still change."""

from django.conf import settings
from django.db.models import F, Min, Q

from gpustats.accounting.health.signs import PERIOD
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import lock
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import Hour
from gpustats.lib.times import DAY
from gpustats.notices.models import Kind, Watch
from gpustats.scheduling.schedule import CAPTURES_PER_ROUND_OF_NOTICES

SETTLING_SECONDS = HOUR // 2  # for Slurm's last word, a requeue, and a card that turns out to be sick
LONGEST_LAG_SECONDS = HOUR  # beyond it capture has stopped, or is reading the past
LONGEST_BREAK_SECONDS = {Kind.REPORT: HOUR, Kind.DIGEST: 7 * DAY}
HEALTH_MATTERS_FOR_SECONDS = 14 * DAY


def watched_since(kind: Kind, now: float) -> float | None:
    """Notes that this mail is on, and returns since when it has been. None while capture is not keeping up.

    Only capture moves the cursor. So whatever a backfill or an import brings lies before the time returned.
    """
    cursor = lock.state().cursor
    if cursor is None or cursor < now - LONGEST_LAG_SECONDS - settings.CAPTURE_INTERVAL:
        return None
    watch, _ = Watch.objects.get_or_create(kind=kind, defaults={"since": now, "until": now})
    was_broken = (
        now - watch.until > LONGEST_BREAK_SECONDS[kind] + settings.CAPTURE_INTERVAL * CAPTURES_PER_ROUND_OF_NOTICES
    )
    if was_broken or watch.since > now + LONGEST_LAG_SECONDS:  # or a clock was ahead
        watch.since = now
    watch.until = now
    watch.save()
    return watch.since


def ready_until(now: float) -> float:
    """Returns the time up to which the samples, Slurm's records and the cards' health have all been taken in."""
    is_unchecked = Q(cards_until__lte=F("read_until") - PERIOD) | Q(counters_until__lte=F("read_until") - PERIOD)
    unchecked = Hour.objects.filter(is_unchecked, start__gte=now - HEALTH_MATTERS_FOR_SECONDS)
    checked_until = unchecked.aggregate(first=Min("start"))["first"] or now
    return float(min(now, lock.state().cursor or 0, slurm.source_read_until() or 0, checked_until) - SETTLING_SECONDS)
