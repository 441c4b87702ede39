"""Loads all that is stored about some raw ids, and works out which jobs it describes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property

from gpustats.accounting import cutting, matching
from gpustats.accounting.matching import Match
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, lock, measurement_store, models
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from jobs.models import Cluster, Run

SNAPSHOT_FIELDS = [field.name for field in fields(matching.Snapshot)]


class Facts:
    """The measurements, runs and snapshots of the raw ids that are being linked. Needs the ledger's lock.

    `unsaved` has the fresh measurements by raw id, and loses those that are taken. One that has an id takes the
    place of its stored row.
    """

    def __init__(self, unsaved: dict[str, list[Measurement]]) -> None:
        self._unsaved = unsaved
        self.measurements: dict[str, list[Measurement]] = defaultdict(list)  # by raw id, like the next two
        self._runs: dict[str, list[matching.SlurmRun]] = defaultdict(list)
        self._snapshots: dict[str, list[matching.Snapshot]] = defaultdict(list)
        self.run_rows: dict[int, Run] = {}  # by their id
        self._loaded_raw_ids: set[str] = set()
        self._stored_links: dict[int, object] = {}  # by id, of the measurements whose stored sums are up to date
        self._stored_job_ids: dict[int, int | None] = {}  # by the measurement's id
        self._clusters = _known_clusters()
        self._take_fresh("")

    def match(self, raw_ids: set[str]) -> dict[str, list[Match]]:
        """Returns the GPU jobs of these raw ids, and of any others whose shares of a device change with them."""
        matches: dict[str, list[Match]] = {}
        waiting = raw_ids - {""}
        while waiting:
            self._load(waiting)
            affected: set[str] = set()
            for raw_id in waiting:
                matches[raw_id], sharers = self._match_raw_id(raw_id)
                affected |= sharers
            waiting = affected
        self._divide_shared_devices()
        return matches

    def save_measurements(self) -> None:
        """Writes the measurements that are fresh, were cut, or have another link than before."""
        changed = []
        for measurement in self._all_measurements():
            if measurement.link != self._stored_links.get(measurement.id):
                changed.append(measurement)
        for measurement in changed:
            job_ids = {measurement.job_id, self._stored_job_ids.get(measurement.id, measurement.job_id)}
            lock.note_job_changes((job_id, measurement.first) for job_id in job_ids)
        measurement_store.save(changed)

    def _take_fresh(self, raw_id: str) -> list[Measurement]:
        fresh = self._unsaved.pop(raw_id, [])
        self.measurements[raw_id] += fresh
        self._stored_job_ids |= {measurement.id: measurement.job_id for measurement in fresh if measurement.id}
        return fresh

    def _load(self, raw_ids: set[str]) -> None:
        for batch in bulk.batches(raw_ids - self._loaded_raw_ids):
            replaced_ids = {measurement.id for raw_id in batch for measurement in self._take_fresh(raw_id)}
            for measurement in measurement_store.load(raw_id__in=batch):
                if measurement.id not in replaced_ids:
                    self.measurements[measurement.raw_id].append(measurement)
                    self._stored_links[measurement.id] = measurement.link
                    self._stored_job_ids[measurement.id] = measurement.job_id
            for run in Run.objects.filter(job_id__in=batch).exclude(change=Run.Change.SET_ASIDE):
                self.run_rows[run.id] = run
                self._runs[run.job_id].append(to_slurm_run(run))
            snapshots = models.Snapshot.objects.filter(raw_id__in=batch).order_by("first_seen")
            for raw_id, *values in snapshots.values_list("raw_id", *SNAPSHOT_FIELDS):
                self._snapshots[raw_id].append(matching.Snapshot(*values))
        self._loaded_raw_ids |= raw_ids

    def _match_raw_id(self, raw_id: str) -> tuple[list[Match], set[str]]:
        """Returns the GPU jobs of a raw id, and the other raw ids whose shares this changes."""
        measurements = self.measurements[raw_id]
        snapshots = self._snapshots[raw_id]
        hours_read = self._hours_read if measurements and snapshots else set()
        was_stale = {id(measurement): measurement.is_stale for measurement in measurements if measurement.sharers}
        affected: set[str] = set()

        # A measurement belongs to one run at most, so any that reaches across a run's edge is cut there.
        while True:
            matches = matching.match(measurements, self._runs[raw_id], snapshots, self._clusters, hours_read)
            cuts = []
            for match in matches:
                cuts += matching.cuts(match, matches)
            if not cuts:
                break
            for measurement, moment in cuts:
                self._cut(measurement, moment)
                affected |= _sharers(measurement)

        for measurement in measurements:
            if measurement.sharers and measurement.is_stale != was_stale.get(id(measurement)):
                affected |= _sharers(measurement)
        return [match for match in matches if _is_gpu_job(match)], affected - {raw_id}

    def _cut(self, measurement: Measurement, moment: float) -> None:
        """Cuts a measurement in two, and its twins with it, so that twins always cover the same time."""
        twins = self._twins(measurement)
        hour = measurement.hour
        tracks_by_node = measurement_store.tracks([measurement.node], hour, hour + HOUR)
        tracks = tracks_by_node[measurement.cluster, measurement.node, hour]
        for twin in twins:
            other_part = cutting.cut(twin, moment, tracks)
            self.measurements[twin.raw_id].append(other_part)
            self._stored_links.pop(twin.id, None)  # its sums have changed

    def _twins(self, measurement: Measurement) -> list[Measurement]:
        """Returns a measurement, and those that other jobs have of the same devices and time."""
        sharers = _sharers(measurement)
        self._load(sharers)
        twins = []
        for raw_id in sharers:
            for candidate in self.measurements[raw_id]:
                if candidate.twin_key == measurement.twin_key:
                    twins.append(candidate)
        return twins or [measurement]

    def _divide_shared_devices(self) -> None:
        """Divides a device among the jobs that were really on it. If none was, it still counts only once."""
        twins_by_key = defaultdict(list)
        for measurement in self._all_measurements():
            if measurement.sharers:
                twins_by_key[measurement.twin_key].append(measurement)
        for twins in twins_by_key.values():
            if len(twins) != len(twins[0].job_ids):
                continue  # some are not loaded, since nothing has changed for them
            present = [twin for twin in twins if not twin.is_stale]
            for twin in twins:
                twin.share = 0
            takers = present or twins
            for twin in takers:
                twin.share = 1 / len(takers)

    def _all_measurements(self) -> Iterable[Measurement]:
        for measurements in self.measurements.values():
            yield from measurements

    @cached_property
    def _hours_read(self) -> set[int]:
        return set(models.Hour.objects.values_list("start", flat=True))


def _known_clusters() -> matching.Clusters:
    nodes = frozenset((label, name.lower()) for label, name in models.Node.objects.values_list("cluster", "name"))
    slurm_clusters = frozenset(Cluster.objects.values_list("name", flat=True))
    return matching.Clusters(nodes, slurm_clusters)


def _sharers(measurement: Measurement) -> set[str]:
    """Returns the raw ids that were on the devices together; none if the devices were not shared."""
    return set(measurement.sharers.split(",")) - {""}


def _is_gpu_job(match: Match) -> bool:
    return bool(match.counted or match.snapshot) or any(run.grants for run in match.runs)
