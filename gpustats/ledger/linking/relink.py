"""Points measurements at jobs, and rebuilds what derives from them.

Samples and Slurm's records arrive in any order, so this starts from the facts of a raw id every time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property

from gpustats.accounting import cutting, holds, matching
from gpustats.accounting.matching import Match
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, lock, measurement_store, models, node_models
from gpustats.ledger.linking.job_ids import keep_ids
from gpustats.ledger.linking.job_totals import summarize
from gpustats.ledger.linking.job_writer import Changes, JobWriter
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from jobs.models import Cluster, Run


def relink(state: models.State, raw_ids: set[str], changes: Changes, fresh: Iterable[Measurement] = ()) -> None:
    """Needs the ledger's lock. `fresh` measurements are not saved yet, so that each is written once, with its link."""
    facts = Facts(fresh)
    matches: dict[str, list[Match]] = {}
    waiting = (raw_ids | set(facts.measurements)) - {""}
    while waiting:
        facts.load(waiting)
        matched, waiting = waiting, set()
        for raw_id in matched:
            matches[raw_id], sharers = facts.match(raw_id)
            waiting |= sharers
    facts.divide_shared()

    every_match = [match for own in matches.values() for match in own]
    node_models.note_slurm_clusters(state, _slurm_clusters(every_match))
    held = _holds(every_match, facts)
    book = JobWriter(matches)
    hold_rows = []
    for raw_id, own in matches.items():
        last_runs = [facts.records[match.runs[-1].id] if match.runs else None for match in own]
        jobs = [summarize(raw_id, m, held[id(m)], run, state.horizon) for m, run in zip(own, last_runs, strict=True)]
        keep_ids(state, book.jobs[raw_id], jobs, own)
        book.jobs[raw_id] = jobs
        for one in facts.measurements[raw_id]:
            one.job_id, one.is_allocated = None, False
        for job, match in zip(jobs, own, strict=True):
            billed = {hold.run_id for hold in held[id(match)] if hold.cards is not None}
            for one in match.counted:
                one.job_id, one.is_allocated = job.id, one.run_id in billed
            hold_rows += [(job.id, hold) for hold in held[id(match)]]

    facts.save()
    _save_holds(book.by_id, hold_rows)
    # Usage gives each run its own account, partition and QOS, but the job's row shows a change of the last run only.
    earlier_runs = [run for match in every_match for run in match.runs[:-1]]
    lock.note_change(run.start for run in earlier_runs if run.start and facts.records[run.id].change)
    book.save(changes)


def _slurm_clusters(matches: list[Match]) -> dict[tuple[str, str], str]:
    """Returns the Slurm cluster that ran a job on each label and node, where the label does not say so itself."""
    clusters = {}
    for match in matches:
        for measurement in match.measurements:
            if measurement.run_id and measurement.cluster != match.runs[0].cluster:
                clusters[measurement.cluster, measurement.node] = match.runs[0].cluster
    return clusters


def _save_holds(job_ids: Iterable[int], wanted: list[tuple[int, holds.Hold]]) -> None:
    stored = {}
    for batch in bulk.batches(job_ids):
        found = models.Hold.objects.filter(job_id__in=batch)
        for row_id, job_id, *values in found.values_list("id", "job_id", *holds.Hold._fields):
            stored[row_id] = job_id, holds.Hold(*values)
    missing = Counter(wanted)
    missing.subtract(stored.values())
    outdated = {row_id: row for row_id, row in stored.items() if missing[row]}
    new = [row for row in wanted if missing[row]]
    for batch in bulk.batches(outdated):
        models.Hold.objects.filter(id__in=batch).delete()
    bulk.write(models.Hold._meta.db_table, ["job_id", *holds.Hold._fields], [(job_id, *hold) for job_id, hold in new])
    # A hold that has only grown or shrunk at its end leaves its earlier days as they were.
    ends = defaultdict(list)
    for job_id, hold in [*outdated.values(), *new]:
        ends[job_id, hold._replace(end=0)].append(hold.end)
    lock.note_change(min(own) if len(set(own)) == len(own) == 2 else hold.start for (_, hold), own in ends.items())


class Facts:
    """All that is stored about some raw ids."""

    def __init__(self, fresh: Iterable[Measurement]) -> None:
        self.fresh = list(fresh)
        self.measurements: dict[str, list[Measurement]] = defaultdict(list)
        self.runs: dict[str, list[matching.SlurmRun]] = defaultdict(list)
        self.records: dict[int, Run] = {}
        self.snapshots: dict[str, list[matching.Snapshot]] = defaultdict(list)
        self.loaded: set[str] = set()
        self.stored_links: dict[int, object] = {}  # of the measurements that need no writing unless it changes
        for one in self.fresh:
            self.measurements[one.raw_id].append(one)
        nodes = {(label, name.lower()) for label, name in models.Node.objects.values_list("cluster", "name")}
        self.clusters = matching.Clusters(frozenset(nodes), frozenset(Cluster.objects.values_list("name", flat=True)))

    @cached_property
    def hours_read(self) -> set[int]:
        return set(models.Hour.objects.values_list("start", flat=True))

    def load(self, raw_ids: set[str]) -> None:
        replaced = {one.id for one in self.fresh}
        names = [field.name for field in fields(matching.Snapshot)]
        for batch in bulk.batches(raw_ids - self.loaded):
            for one in measurement_store.load(raw_id__in=batch):
                if one.id not in replaced:
                    self.measurements[one.raw_id].append(one)
                    self.stored_links[one.id] = one.link
            for run in Run.objects.filter(job_id__in=batch).exclude(change=Run.Change.SET_ASIDE):
                self.records[run.id] = run
                self.runs[run.job_id].append(to_slurm_run(run))
            snapshots = models.Snapshot.objects.filter(raw_id__in=batch).order_by("first_seen")
            for raw_id, *values in snapshots.values_list("raw_id", *names):
                self.snapshots[raw_id].append(matching.Snapshot(*values))
        self.loaded |= raw_ids

    def match(self, raw_id: str) -> tuple[list[Match], set[str]]:
        """The GPU jobs of a raw id, and the other ids whose shares this changes."""
        own, affected = self.measurements[raw_id], set[str]()
        was_stale = {id(one): one.is_stale for one in own if one.sharers}
        hours_read = self.hours_read if own and self.snapshots[raw_id] else set()
        while True:
            jobs = matching.match(own, self.runs[raw_id], self.snapshots[raw_id], self.clusters, hours_read)
            cuts = [cut for job in jobs for cut in matching.cuts(job, jobs)]
            if not cuts:
                break
            for one, moment in cuts:
                affected |= self._cut(one, moment)
        for one in own:
            if one.sharers and one.is_stale != was_stale.get(id(one)):
                affected.update(one.sharers.split(","))
        listed = [job for job in jobs if job.counted or job.snapshot or any(run.grants for run in job.runs)]
        return listed, affected - {raw_id}

    def _cut(self, one: Measurement, moment: float) -> set[str]:
        """Twins are cut together, so that they always cover the same time."""
        sharers = set(one.sharers.split(",")) - {""}
        self.load(sharers)
        twins = [twin for raw_id in sharers for twin in self.measurements[raw_id] if twin.twin_key == one.twin_key]
        tracks = measurement_store.tracks([one.node], one.hour, one.hour + HOUR)[one.cluster, one.node, one.hour]
        for whole in twins or [one]:
            self.measurements[whole.raw_id].append(cutting.cut(whole, moment, tracks))
            self.stored_links.pop(whole.id, None)
        return sharers

    def divide_shared(self) -> None:
        """A device is divided among the jobs that were really on it. If none was, it still counts only once."""
        groups = defaultdict(list)
        for one in self.all():
            if one.sharers:
                groups[one.twin_key].append(one)
        for twins in groups.values():
            if len(twins) == twins[0].sharers.count(",") + 1:
                present = sum(not one.is_stale for one in twins)
                for one in twins:
                    one.share = 0 if one.is_stale and present else 1 / (present or len(twins))

    def all(self) -> list[Measurement]:
        return [one for own in self.measurements.values() for one in own]

    def save(self) -> None:
        changed = [one for one in self.all() if self.stored_links.get(one.id) != one.link]
        measurement_store.save(changed)
        lock.note_change(one.first for one in changed)


def _holds(matches: list[Match], facts: Facts) -> dict[int, list[holds.Hold]]:
    """By the `id()` of each match."""
    gaps = {id(match): holds.gaps(one for one in match.counted if one.run_id is None) for match in matches}
    every = [gap for own in gaps.values() for gap in own]
    hours = {hour for gap in every for hour in range(int(gap.start) // HOUR * HOUR, int(gap.end) + 1, HOUR)}
    nodes = {gap.node for gap in every}
    neighbours = defaultdict(list)
    stored = [one for batch in bulk.batches(hours) for one in measurement_store.load(hour__in=batch, node__in=nodes)]
    for one in facts.fresh + stored:
        neighbours[one.cluster, one.node].append(one)
    history = node_models.History()
    return {
        id(match): [
            *holds.of_runs(match, history.held),
            *holds.of_gaps(gaps[id(match)], neighbours),
            *holds.of_snapshot(match),
        ]
        for match in matches
    }
