"""Keeps what a run's row forgets: the reasons for which it waited, and its suspensions. The caller holds the lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from jobs import details
from jobs.models import Suspension, Wait
from jobs.record import Record

MOST_WAITS = 40  # of one run
MOST_SUSPENSIONS = 40  # with the resumptions; gang scheduling makes one every few minutes
FOR_GPUS = ("Resources", "Priority")  # the reasons that more free GPUs would end


class Sighting(NamedTuple):
    time: int
    reason: str


class Stretch(NamedTuple):
    reason: str
    first_seen: int
    last_seen: int


class Switch(NamedTuple):
    time: int
    is_resumed: bool


@dataclass
class News:
    """What some records add to one run's events."""

    sightings: set[Sighting] = field(default_factory=set)
    switches: set[Switch] = field(default_factory=set)
    previous: list[Sighting] = field(default_factory=list)  # the last words on reasons that have now changed


def note(news: News, record: Record, known: Record | None) -> None:
    """Notes what a record tells, beyond what is `known` of its run. A reason that merely goes on is no news."""
    if _has_new_reason(record, known):
        news.sightings.add(Sighting(max(record.seen_at, record.submit), record.reason))
        if known and known.reason and known.reason_at:
            news.previous.append(Sighting(known.reason_at, known.reason))
    changed_at = record.suspension_changed_at
    if changed_at and (known is None or changed_at != known.suspension_changed_at):
        news.switches.add(Switch(changed_at, is_resumed=record.state != "SUSPENDED"))


def _has_new_reason(record: Record, known: Record | None) -> bool:
    if not record.reason:
        return False
    if known is None or known.reason_at is None:
        return True
    if record.is_accounted and abs(record.seen_at - known.reason_at) < details.ACCOUNTING_LAG_SECONDS:
        return False  # the controller has spoken of that time
    return record.reason != known.reason or record.seen_at < known.reason_at


def save(news_by_run: dict[int, News]) -> None:
    """Adds news to the stored events. Takes each run's by its id."""
    _save_waits({run_id: news for run_id, news in news_by_run.items() if news.sightings})
    _save_suspensions({run_id: news.switches for run_id, news in news_by_run.items() if news.switches})


def _save_waits(news_by_run: dict[int, News]) -> None:
    stored: dict[int, list[Stretch]] = defaultdict(list)
    rows = Wait.objects.filter(run_id__in=list(news_by_run)).order_by("id")
    for run_id, *values in rows.values_list("run_id", *Stretch._fields):
        stored[run_id].append(Stretch(*values))
    wanted = {run_id: _with_news(stored[run_id], news) for run_id, news in news_by_run.items()}
    changed = {run_id: stretches for run_id, stretches in wanted.items() if stretches != stored[run_id]}

    # A run's rows are all written again, so that their ids give their order.
    Wait.objects.filter(run_id__in=list(changed)).delete()
    Wait.objects.bulk_create(
        Wait(run_id=run_id, **stretch._asdict()) for run_id, stretches in changed.items() for stretch in stretches
    )


def _with_news(stretches: list[Stretch], news: News) -> list[Stretch]:
    sightings = set(news.sightings)
    for stretch in stretches:
        sightings.add(Sighting(stretch.first_seen, stretch.reason))
        sightings.add(Sighting(stretch.last_seen, stretch.reason))
    for previous in news.previous:
        if any(seen.reason == previous.reason and seen.time < previous.time for seen in sightings):
            sightings.add(previous)
    stretches = _joined(Stretch(reason, time, time) for time, reason in sorted(sightings))
    while len(stretches) > MOST_WAITS:
        stretches = _without_shortest(stretches)
    return stretches


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Makes one of each series of stretches that have the same reason."""
    joined = []
    for reason, group in groupby(stretches, key=lambda stretch: stretch.reason):
        series = list(group)
        joined.append(Stretch(reason, series[0].first_seen, series[-1].last_seen))
    return joined


def _without_shortest(stretches: list[Stretch]) -> list[Stretch]:
    """Gives the shortest stretch to the one before it, which misplaces the least time. The first and last stay."""
    lengths = [later.first_seen - stretch.first_seen for stretch, later in pairwise(stretches)]
    shortest = min(range(1, len(lengths)), key=lengths.__getitem__)
    return _joined(stretches[:shortest] + stretches[shortest + 1 :])


def _save_suspensions(switches_by_run: dict[int, set[Switch]]) -> None:
    stored: dict[int, set[Switch]] = defaultdict(set)
    rows = Suspension.objects.filter(run_id__in=list(switches_by_run))
    for run_id, *values in rows.values_list("run_id", *Switch._fields):
        stored[run_id].add(Switch(*values))

    new_rows = []
    for run_id, switches in switches_by_run.items():
        in_order = sorted(stored[run_id] | switches)
        first_and_last = {*in_order[: MOST_SUSPENSIONS // 2], *in_order[-MOST_SUSPENSIONS // 2 :]}
        new_rows += [Suspension(run_id=run_id, **switch._asdict()) for switch in sorted(first_and_last)]
    rows.delete()
    Suspension.objects.bulk_create(new_rows)


def waits_between(start: float, end: float, reasons: Collection[str] = FOR_GPUS) -> QuerySet[Wait]:
    """Returns the waits for some reasons that overlap a range. Each lasts from `first_seen` to an added `until`."""
    following = Wait.objects.filter(run=OuterRef("run"), id__gt=OuterRef("id")).order_by("id")
    until = Coalesce(Subquery(following.values("first_seen")[:1]), "run__start", "run__end", "run__seen_at")
    waits = Wait.objects.filter(reason__in=reasons, first_seen__lt=end)
    return waits.annotate(until=until).filter(until__gt=start)
