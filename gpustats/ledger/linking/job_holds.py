"""Works out the holds of jobs that are being linked, and keeps the stored holds in step."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpustats.accounting import holds
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.holds import Gap, Hold
from gpustats.accounting.matching import Match
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, lock, measurement_store, models, node_models


class JobHold(NamedTuple):
    job_id: int
    hold: Hold


class HoldFinder:
    """Reads at once what the holds of many jobs depend on. `fresh` measurements are those not saved yet."""

    def __init__(self, matches: list[Match], fresh: list[Measurement]) -> None:
        self._history = node_models.History()
        self._gaps_by_match: dict[int, list[Gap]] = {}  # by `id()`, as a match cannot be hashed
        all_gaps = []
        for match in matches:
            # Within a run, Slurm says what was held.
            gaps = holds.gaps(measurement for measurement in match.counted if measurement.run_id is None)
            self._gaps_by_match[id(match)] = gaps
            all_gaps += gaps
        self._neighbours: dict[NodeKey, list[Measurement]] = defaultdict(list)
        for measurement in fresh + _measured_during(all_gaps) if all_gaps else ():
            self._neighbours[measurement.cluster, measurement.node].append(measurement)

    def holds_of(self, match: Match) -> list[Hold]:
        return [
            *holds.of_runs(match, self._history.held),
            *holds.of_gaps(self._gaps_by_match[id(match)], self._neighbours),
            *holds.of_snapshot(match),
        ]


def _measured_during(gaps: list[Gap]) -> list[Measurement]:
    """Returns the stored measurements, of any job or none, in the nodes and hours of some gaps."""
    nodes = {gap.node for gap in gaps}
    hours: set[int] = set()
    for gap in gaps:
        first_hour = int(gap.start) // HOUR * HOUR
        hours.update(range(first_hour, int(gap.end) + 1, HOUR))
    measurements = []
    for batch in bulk.batches(hours):
        measurements += measurement_store.load(hour__in=batch, node__in=nodes)
    return measurements


def replace(job_ids: Iterable[int], wanted: list[JobHold]) -> None:
    """Replaces the stored holds of some jobs, and writes only what differs. Needs the ledger's lock."""
    stored = _load(job_ids)
    difference = Counter(wanted)
    difference.subtract(stored.values())
    outdated = {row_id: job_hold for row_id, job_hold in stored.items() if difference[job_hold]}
    new = [job_hold for job_hold in wanted if difference[job_hold]]

    for batch in bulk.batches(outdated):
        models.Hold.objects.filter(id__in=batch).delete()
    rows = [(job_id, *hold) for job_id, hold in new]
    bulk.write(models.Hold._meta.db_table, ["job_id", *Hold._fields], rows)
    lock.note_job_changes(_changed_times(list(outdated.values()), new))


def _load(job_ids: Iterable[int]) -> dict[int, JobHold]:
    """Returns the stored holds of some jobs, by the id of their row."""
    stored = {}
    for batch in bulk.batches(job_ids):
        rows = models.Hold.objects.filter(job_id__in=batch).values_list("id", "job_id", *Hold._fields)
        for row_id, job_id, *values in rows:
            stored[row_id] = JobHold(job_id, Hold(*values))
    return stored


def _changed_times(outdated: list[JobHold], new: list[JobHold]) -> list[tuple[int, float]]:
    """Returns the jobs and times from which holds differ. One whose end alone has moved keeps its earlier days."""
    old_ends, new_ends = _ends_by_hold(outdated), _ends_by_hold(new)
    times = []
    for job_hold in old_ends.keys() | new_ends.keys():
        before, after = old_ends.get(job_hold, []), new_ends.get(job_hold, [])
        only_end_moved = len(before) == len(after) == 1 and before != after
        since = min(before + after) if only_end_moved else job_hold.hold.start
        times.append((job_hold.job_id, since))
    return times


def _ends_by_hold(job_holds: list[JobHold]) -> dict[JobHold, list[float]]:
    """Groups the holds that differ only in their end."""
    ends = defaultdict(list)
    for job_id, hold in job_holds:
        ends[JobHold(job_id, hold._replace(end=0))].append(hold.end)
    return ends
