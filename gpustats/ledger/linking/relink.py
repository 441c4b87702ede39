"""Points measurements at jobs, and rebuilds what derives from them.

Samples and Slurm's records arrive in any order, so this starts from the facts of a raw id every time.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.holds import Hold
from gpustats.accounting.matching import Match
from gpustats.accounting.measurements import Measurement
from gpustats.ledger import bulk, lock, node_models
from gpustats.ledger.linking import job_holds, job_ids, job_totals
from gpustats.ledger.linking.facts import Facts
from gpustats.ledger.linking.job_holds import HoldFinder, JobHold
from gpustats.ledger.linking.job_writer import Changes, JobWriter
from gpustats.ledger.models import Job, State

RAW_IDS_AT_ONCE = 5000  # each takes about 10 kB while it is linked


class RebuiltJob(NamedTuple):
    job: Job
    match: Match
    holds: list[Hold]


def relink(state: State, raw_ids: set[str], changes: Changes, fresh: Iterable[Measurement] = ()) -> None:
    """Rebuilds the jobs of some raw ids, and of those that `fresh` measurements name. Needs the ledger's lock.

    `fresh` measurements are not saved yet, so that each is written once, with its link.
    """
    fresh = list(fresh)
    unsaved = defaultdict(list)
    for measurement in fresh:
        unsaved[measurement.raw_id].append(measurement)
    for batch in bulk.batches(sorted(raw_ids | unsaved.keys()), RAW_IDS_AT_ONCE):
        _relink_batch(state, Facts(unsaved), set(batch), fresh, changes)


def _relink_batch(state: State, facts: Facts, raw_ids: set[str], fresh: list[Measurement], changes: Changes) -> None:
    matches_by_raw_id = facts.match(raw_ids)
    all_matches = list(chain.from_iterable(matches_by_raw_id.values()))
    node_models.note_slurm_clusters(state, _slurm_clusters(all_matches))

    hold_finder = HoldFinder(all_matches, fresh)
    writer = JobWriter(matches_by_raw_id)
    new_holds = []
    for raw_id, matches in matches_by_raw_id.items():
        rebuilt_jobs = [_rebuild(raw_id, match, hold_finder, facts, state.horizon) for match in matches]
        jobs = [rebuilt.job for rebuilt in rebuilt_jobs]
        job_ids.keep_ids(state, writer.jobs[raw_id], jobs, matches)
        writer.jobs[raw_id] = jobs
        _link_measurements(facts.measurements[raw_id], rebuilt_jobs)
        for rebuilt in rebuilt_jobs:
            new_holds += [JobHold(rebuilt.job.id, hold) for hold in rebuilt.holds]
            _note_changed_earlier_runs(rebuilt, facts)

    facts.save_measurements()
    job_holds.replace(writer.stored_by_id, new_holds)
    writer.save(changes)


def _rebuild(raw_id: str, match: Match, hold_finder: HoldFinder, facts: Facts, horizon: float) -> RebuiltJob:
    holds = hold_finder.holds_of(match)
    last_run = facts.run_rows[match.runs[-1].id] if match.runs else None
    job = job_totals.summarize(raw_id, match, holds, last_run, horizon)
    job_totals.set_other_accounts(job, [facts.run_rows[hold.run_id] for hold in holds if hold.run_id])
    return RebuiltJob(job, match, holds)


def _link_measurements(measurements: list[Measurement], rebuilt_jobs: list[RebuiltJob]) -> None:
    """Sets each measurement's job, and whether it lies in a run whose allocation has a known size.

    What that means for the bill is for `ledger.usage` to say.
    """
    for measurement in measurements:
        measurement.job_id = None
        measurement.is_allocated = False
    for rebuilt in rebuilt_jobs:
        runs_of_known_size = {hold.run_id for hold in rebuilt.holds if hold.cards is not None}
        for measurement in rebuilt.match.counted:
            measurement.job_id = rebuilt.job.id
            measurement.is_allocated = measurement.run_id in runs_of_known_size


def _slurm_clusters(matches: list[Match]) -> dict[NodeKey, str]:
    """Returns the Slurm cluster that ran a job on each label and node, where the label does not say so itself."""
    clusters = {}
    for match in matches:
        for measurement in match.measurements:
            if measurement.run_id and measurement.cluster != match.runs[0].cluster:
                clusters[measurement.cluster, measurement.node] = match.runs[0].cluster
    return clusters


def _note_changed_earlier_runs(rebuilt: RebuiltJob, facts: Facts) -> None:
    """Notes the changes that a job's row does not show: usage takes each run's account, and the row only the last."""
    for run in rebuilt.match.runs[:-1]:
        if run.start and facts.run_rows[run.id].change:
            lock.note_job_changes([(rebuilt.job.id, run.start)])
