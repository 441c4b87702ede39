"""A cache of capacity by model, which makes years quick. Each UTC day is kept by the quarter of an hour.

Whatever changes a day forgets it, and a day that is missing is worked out when asked for.
"""

import hashlib
import math
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from django.conf import settings
from django.db.models import Min

from gpustats.accounting.samples import Floats
from gpustats.ledger import bulk, lock
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Capacity, CapacityDay, SlurmNode
from gpustats.ledger.supply import minutes
from gpustats.ledger.supply.minutes import Figure
from gpustats.ledger.supply.nodes import Names
from gpustats.ledger.supply.waiting import Series
from gpustats.lib.times import DAY

QUARTER = 900  # every time zone's midnight is on one
SETTLED_AFTER_SECONDS = 3600
RULES_VERSION = 1  # raise it when the same facts come to give other figures


def between(edges: Sequence[float], names: Names) -> dict[Series, Floats]:
    """Returns figures × buckets for each model. Call it within `one_state`."""
    rows = CapacityDay.objects.filter(start__gt=edges[0] - DAY, start__lt=edges[-1], basis=_basis())
    stored = {row.start: row for row in rows}
    totals: dict[Series, Floats] = defaultdict(lambda: np.zeros((len(Figure), len(edges) - 1)))
    for day in _days(edges[0], edges[-1]):
        first = bisect_right(edges, day)
        inner_edges = edges[first : bisect_left(edges, day + DAY)]
        if day in stored and not any(edge % QUARTER for edge in inner_edges):
            figures = _unpack(stored[day])
        else:
            figures = minutes.of_day(day, names, edges[0], edges[-1])
        for series, steps in figures.items():
            for bucket, sums in enumerate(_cut(steps, [edge - day for edge in inner_edges]), start=first - 1):
                if 0 <= bucket < len(edges) - 1:
                    totals[series][:, bucket] += sums
    return dict(totals)


def _cut(steps: Floats, offsets: list[float]) -> Floats:
    """Returns pieces × figures, for a day cut at some seconds. A step that is cut is divided evenly."""
    if not offsets:
        return np.asarray(steps.sum(axis=1, dtype=float))[None]
    step_edges = np.linspace(0, DAY, steps.shape[1] + 1)
    running_totals = np.cumsum(np.pad(steps, ((0, 0), (1, 0))), axis=1, dtype=float)
    return np.array([np.diff(np.interp([0, *offsets, DAY], step_edges, total)) for total in running_totals]).T


def _days(start: float, end: float) -> range:
    """Returns the starts of the days that a range touches, from the first on which anything is known."""
    first_measured = Capacity.objects.aggregate(first=Min("hour"))["first"]
    first_out = SlurmNode.objects.exclude(state="").aggregate(first=Min("start"))["first"]
    first = max(start, min(first_measured or end, first_out or end))
    return range(int(first) // DAY * DAY, math.ceil(end), DAY) if first < end else range(0)


def _basis() -> str:
    return hashlib.sha256(repr((RULES_VERSION, settings.GRES_FRACTIONS)).encode()).hexdigest()[:16]


def _unpack(row: CapacityDay) -> dict[Series, Floats]:
    quarters = np.frombuffer(row.quarters, "<f4").reshape(len(row.series), len(Figure), DAY // QUARTER)
    return {(label, model): steps for (label, model), steps in zip(row.series, quarters, strict=True)}


def catch_up(budget: float = math.inf) -> None:
    """Builds the missing days, newest first, for about `budget` seconds."""
    deadline = time.monotonic() + budget
    settled_until = min(time.time() - SETTLED_AFTER_SECONDS, lock.state().horizon) // DAY * DAY
    built = set(CapacityDay.objects.filter(basis=_basis()).values_list("start", flat=True))
    for day in reversed(_days(0, settled_until)):
        if day not in built:
            _build(day)
        if time.monotonic() > deadline:
            return


def _build(day: int) -> None:
    """Reads without the lock. A write meanwhile deletes the claim, and the work is thrown away."""
    with lock.writing():
        claim, _ = CapacityDay.objects.update_or_create(start=day, defaults={"basis": ""})
    with bulk.no_garbage_collection(), one_state():
        figures = minutes.of_day(day, Names())
    quarters = np.array(list(figures.values())).reshape(-1, QUARTER // 60).sum(axis=1)
    with lock.writing():
        built = {"basis": _basis(), "series": list(figures), "quarters": quarters.astype("<f4").tobytes()}
        CapacityDay.objects.filter(pk=claim.pk).update(**built)
