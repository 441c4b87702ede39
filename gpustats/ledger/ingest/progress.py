"""How far Prometheus has been read, and taking that back after a clock was ahead."""

import logging
import math

from django.db.models import Exists, Max, OuterRef

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import lock
from gpustats.ledger.linking import relink
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, Job, Measurement, State
from gpustats.lib import times

logger = logging.getLogger(__name__)


def captured_until() -> int | None:
    """Returns the first unread moment after capture's cursor or, if capture never ran, after the first hour read."""
    state = lock.state()
    hours = Hour.objects.order_by("start")
    if state.cursor is not None:
        hours = hours.filter(start__gte=state.cursor // HOUR * HOUR)
        if not hours.filter(start__lte=state.cursor).exists():
            return state.cursor
    is_followed = Exists(Hour.objects.filter(start=OuterRef("read_until")))
    last_hour = hours.filter(~is_followed).first()
    if last_hour is None:
        return None
    return min(last_hour.read_until, state.horizon)


def reach() -> int | None:
    """Returns how far capture has come or, at a site that only backfills, the latest time that was read."""
    state = lock.state()
    return (state.horizon or None) if state.cursor is None else captured_until()


def take_back_future(now: int, changes: Changes) -> None:
    """Marks as unread what was read while a clock was ahead.

    It deletes no measurement, since it may be the present time that is wrong.
    """
    if _latest_read(lock.state()) <= now:
        return
    with lock.writing() as state:
        present = _present(now)
        if _latest_read(state) <= present:
            return
        restart = _hour_before_the_jump(present)
        logger.warning(
            "Prometheus was read up to %s, which is in the future; reading again from %s.",
            times.iso(_latest_read(state)),
            times.iso(restart),
        )
        _unsettle_from(restart)
        if state.cursor is not None:
            state.cursor = min(state.cursor, restart)
        read_until = Hour.objects.aggregate(until=Max("read_until"))["until"] or 0
        state.horizon = min(read_until, present)
        closed_too_soon = Job.objects.filter(is_active=True, closed_at__gt=state.horizon - QUIET_SECONDS)
        relink.relink(state, set(closed_too_soon.values_list("raw_id", flat=True)), changes)


def _latest_read(state: State) -> int:
    return max(state.cursor or 0, state.horizon)


def _present(now: int) -> int:
    """Returns `now`, or the end of the measurements if they show that the clock is behind.

    A clock that jumped ahead left a gap at `now`, with measurements before it.
    """
    hour = now // HOUR * HOUR
    is_measured = Measurement.objects.filter(hour=hour, first__lte=now, last__gt=now).exists()
    has_past = Measurement.objects.filter(hour__lte=hour, first__lte=now).exists()
    if has_past and not is_measured:
        return now
    newest = Measurement.objects.filter(hour__gte=hour).aggregate(last=Max("last"))["last"]
    return max(math.ceil(newest or 0), now)


def _hour_before_the_jump(present: int) -> int:
    """Returns the start of the hour from which to read again.

    Hours that were read before they happened are empty, so the jump came in the last one with data.
    """
    empty_hours = set(Hour.objects.filter(has_data=False).values_list("start", flat=True))
    hour = present // HOUR * HOUR
    while hour in empty_hours:
        hour -= HOUR
    return hour - HOUR  # its last reading may reach into the next hour, which then has data too


def _unsettle_from(start: int) -> None:
    """Leaves each hour read as far as its measurements go, so that appending to it counts nothing twice."""
    measured = Measurement.objects.filter(hour__gte=start)
    Hour.objects.filter(start__gte=start).exclude(start__in=measured.values("hour")).delete()
    for hour, last in measured.values_list("hour").annotate(Max("last")):
        Hour.objects.filter(start=hour).update(read_until=math.ceil(last), is_settled=False, sources=[])
