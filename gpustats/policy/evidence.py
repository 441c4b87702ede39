"""Reads from the ledger what the decision needs."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.measurements import HOUR
from gpustats.config.idle_policy import Policy
from gpustats.ledger import measurement_store
from gpustats.ledger.models import Measurement
from gpustats.policy import decision, minutes
from jobs.models import Run

BLOCK_MINUTES = 12 * 60  # read at a time


class Place(NamedTuple):
    cluster_label: str
    node: str


@dataclass
class Summary:
    """What a run's hourly sums say of a range."""

    places: set[Place] = field(default_factory=set)
    idle_seconds: float = 0  # of devices; may include time just outside the range
    was_busy: bool = False  # surely within the range

    def could_be_idle(self, run: Run, policy: Policy) -> bool:
        least_share = decision.LEAST_IDLE_SHARE * minutes.WHOLE_MINUTE_SECONDS / 60
        least_seconds = least_share * policy.after_seconds * decision.granted(run)
        return self.idle_seconds >= least_seconds > 0


def summaries(start: float, end: float, only: Run | None = None) -> dict[int, Summary]:
    """Returns a summary by run id. It takes one query, and spares most runs the reading of their timelines."""
    measurements = Measurement.objects.filter(hour__gt=start - HOUR, hour__lt=end, last__gt=start, run__isnull=False)
    if only:
        measurements = measurements.filter(raw_id=only.job_id)
    rows = measurements.values(
        "run_id", "cluster", "node", "first", "max_utilization", "idle_seconds", "gpu_seconds", "device_seconds"
    )
    by_run: dict[int, Summary] = defaultdict(Summary)
    for row in rows.iterator():
        summary = by_run[row["run_id"]]
        summary.places.add(Place(row["cluster"], row["node"]))
        if row["first"] >= start and (row["max_utilization"] or 0) > IDLE_BELOW:
            summary.was_busy = True
        if row["gpu_seconds"]:
            # Stored idle time is weighted by each device's share of a card, which this undoes.
            summary.idle_seconds += row["idle_seconds"] * row["device_seconds"] / row["gpu_seconds"]
    return by_run


class Timelines:
    """Turns stored timelines into evidence. Make one for each pass, as it remembers the nodes that it has read."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.read_node: Callable[[Place, int, int], minutes.Node] = lru_cache(maxsize=256)(_read_node)

    def of_run(self, run: Run, places: set[Place], start: float, until: float) -> decision.Evidence:
        first_minute = int(start // 60)
        end_minute = math.ceil(until / 60)
        letters = ""
        for block_start in range(first_minute, end_minute, BLOCK_MINUTES):
            letters += self._letters(run, places, block_start, min(BLOCK_MINUTES, end_minute - block_start))
        return decision.Evidence(first_minute, letters, until, start=run.start or until, confirmed_at=run.seen_at)

    def _letters(self, run: Run, places: set[Place], first_minute: int, count: int) -> str:
        lead = minutes.FROZEN_AFTER_MINUTES  # read too, to tell whether the exporter was frozen at the start
        nodes = [self.read_node(place, first_minute - lead, lead + count) for place in places]
        letters = minutes.letters(run.job_id, decision.granted(run), nodes, lead + count, self.policy.busy_watts)
        return letters[lead:]


def _read_node(place: Place, first_minute: int, count: int) -> minutes.Node:
    hours = measurement_store.tracks([place.node], first_minute * 60, (first_minute + count) * 60)
    tracks = []
    for (cluster_label, _node, _hour), tracks_of_hour in hours.items():
        if cluster_label == place.cluster_label:
            tracks += tracks_of_hour
    return minutes.node(tracks, first_minute, count)
