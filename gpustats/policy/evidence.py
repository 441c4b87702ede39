"""Reads from the ledger what the decision needs."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.measurements import HOUR
from gpustats.config.idle_policy import Policy
from gpustats.ledger import measurement_store
from gpustats.ledger.models import Measurement
from gpustats.policy import decision, minutes
from jobs.models import Run

Place = tuple[str, str]  # cluster label, node
BLOCK = 12 * 60  # minutes read at a time


class Summary(NamedTuple):
    """What a run's hourly sums say of a range."""

    places: set[Place]
    idle_seconds: float  # of devices; may include time just outside the range
    was_busy: bool  # surely within the range

    def could_be_idle(self, run: Run, policy: Policy) -> bool:
        least = decision.COVERAGE * minutes.WHOLE / 60 * policy.after_seconds * decision.granted(run)
        return self.idle_seconds >= least > 0


def summaries(start: float, end: float, only: Run | None = None) -> dict[int, Summary]:
    """By run id. One query, which spares most runs the reading of their timelines."""
    found: dict[int, Summary] = defaultdict(lambda: Summary(set(), 0, False))
    measured = Measurement.objects.filter(hour__gt=start - HOUR, hour__lt=end, last__gt=start, run__isnull=False)
    measured = measured.filter(raw_id=only.job_id) if only else measured
    columns = ("run_id", "cluster", "node", "first", "max_utilization", "idle_seconds", "gpu_seconds", "device_seconds")
    for run_id, cluster, node, first, peak, idle, gpu, devices in measured.values_list(*columns).iterator():
        places, seconds, was_busy = found[run_id]
        places.add((cluster, node))
        was_busy |= first >= start and (peak or 0) > IDLE_BELOW
        found[run_id] = Summary(places, seconds + (idle * devices / gpu if gpu else 0), was_busy)
    return found


class Timelines:
    """For one pass, as it remembers nodes: several jobs may be on each."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.node: Callable[[Place, int, int], minutes.Node] = lru_cache(maxsize=256)(_node)

    def of_run(self, run: Run, places: set[Place], start: float, until: float) -> decision.Evidence:
        first, end, letters = int(start // 60), math.ceil(until / 60), []
        for begin in range(first, end, BLOCK):
            count = min(BLOCK, end - begin) + minutes.STILL
            nodes = [self.node(place, begin - minutes.STILL, count) for place in places]
            found = minutes.letters(run.job_id, decision.granted(run), nodes, count, self.policy.busy_watts)
            letters.append(found[minutes.STILL :])
        return decision.Evidence(first, "".join(letters), until, run.start or until, run.seen_at)


def _node(place: Place, first: int, count: int) -> minutes.Node:
    hours = measurement_store.tracks([place[1]], first * 60, (first + count) * 60)
    return minutes.node((track for key, tracks in hours.items() if key[:2] == place for track in tracks), first, count)
