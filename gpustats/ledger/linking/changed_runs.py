"""Links the runs that Slurm has changed."""

import time
from collections import defaultdict
from operator import attrgetter
from typing import cast

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import Exists, Max, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Greatest

from gpustats.ledger import bulk, lock, node_models, set_aside
from gpustats.ledger.linking import relink
from gpustats.ledger.linking.job_writer import Changes, JobWriter
from gpustats.ledger.models import Hold, Job, Measurement, SetAside, Snapshot, State
from gpustats.lib.errors import first_line
from jobs import plausible, store
from jobs.models import Run

RUNS_AT_ONCE = 2000
RUNS_LOOKED_AT = 20_000  # for each batch, as most need no linking
HOLD_COLUMNS = [column.attname for column in Hold._meta.concrete_fields]


def catch_up() -> None:
    """Links every changed run. Each batch is one transaction, so that a large import does not hold capture up."""
    _mark_runs_with_new_fractions()
    _link_changed_runs()
    node_models.mark_outdated_runs()  # after linking, which may show what cluster a node is in
    _link_changed_runs()


def _link_changed_runs() -> None:
    changed = Run.objects.filter(change__gt=0).order_by("id")
    while changed.exists():
        with bulk.no_garbage_collection(), lock.writing() as state:
            last_id = changed[:RUNS_LOOKED_AT].aggregate(last=Max("id"))["last"]
            looked_at = changed.filter(id__lte=last_id or 0)
            _pass_over_cpu_runs(looked_at)
            _prolong_waits(looked_at)
            if runs := list(looked_at[:RUNS_AT_ONCE]):
                set_aside.remove(SetAside.Kind.RECORD, map(_subject, runs))
                _set_aside_implausible(runs)
                _link_or_set_aside(state, runs)


def _pass_over_cpu_runs(runs: QuerySet[Run]) -> None:
    """Marks as linked the runs that can be no GPU job's. They are most of a site's, and need not be loaded."""
    in_plausible_time = Q(submit__gte=plausible.FIRST_SLURM_RELEASE, seen_at__lte=time.time())
    cpu_runs = runs.filter(in_plausible_time, has_gpus=False)
    for table in (Job, Measurement, Snapshot):
        cpu_runs = cpu_runs.exclude(Exists(table.objects.filter(raw_id=OuterRef("job_id"))))
    cpu_runs.update(change=Run.Change.NONE)


def _prolong_waits(runs: QuerySet[Run]) -> None:
    """Moves on the end of each job that only waits as it did. That changes no usage."""
    waiting = runs.filter(change=Run.Change.STILL_THERE, start=None, end=None)
    seen_at_by_run = dict(waiting.values_list("id", "seen_at"))
    if not seen_at_by_run:
        return
    # Joined here, as PostgreSQL expects few changed runs, and took minutes over a join of 20,000.
    ids_by_seen_at = defaultdict(list)
    for job_id, run_id in Job.objects.filter(closed_at=None).values_list("id", "last_run_id"):
        if run_id in seen_at_by_run:
            ids_by_seen_at[seen_at_by_run[run_id]].append((job_id, run_id))
    for seen_at, ids in ids_by_seen_at.items():
        for batch in bulk.batches(ids):
            job_ids, run_ids = zip(*batch, strict=True)
            Job.objects.filter(id__in=job_ids).update(end=Greatest("end", Value(float(seen_at))))
            Run.objects.filter(id__in=run_ids).update(change=Run.Change.NONE)


def _set_aside_implausible(runs: list[Run]) -> None:
    """Sets aside the runs that would be refused today, but that an earlier release stored."""
    for run in runs:
        try:
            plausible.check(run)
        except ValueError as error:
            _set_aside(run, str(error))


def _link_or_set_aside(state: State, runs: list[Run]) -> None:
    """Links runs. If that fails, it tries half of the raw ids at a time, until it knows those at fault."""
    try:
        with lock.savepoint():
            _link(state, runs)
    except (DatabaseError, ArithmeticError, ValueError) as error:
        if isinstance(error, DatabaseError) and not store.is_fault_of_record(error):
            raise
        raw_ids = sorted({run.job_id for run in runs})
        if len(raw_ids) == 1:
            for run in runs:
                _set_aside(run, f"it cannot be linked ({first_line(error)})")
            _link(state, runs)  # which rebuilds the job without them
            return
        first_half = set(raw_ids[: len(raw_ids) // 2])
        _link_or_set_aside(state, [run for run in runs if run.job_id in first_half])
        _link_or_set_aside(state, [run for run in runs if run.job_id not in first_half])


def _link(state: State, runs: list[Run]) -> None:
    prolonged_ids = _prolong(runs)
    raw_ids = {run.job_id for run in runs if run.id not in prolonged_ids}
    relink.relink(state, raw_ids, Changes())
    linked_ids = [run.id for run in runs if run.change != Run.Change.SET_ASIDE]
    Run.objects.filter(id__in=linked_ids).update(change=Run.Change.NONE)


def _set_aside(run: Run, reason: str) -> None:
    """Keeps a run out of the figures. Its record stays."""
    run.change = Run.Change.SET_ASIDE
    run.save(update_fields=["change"])
    set_aside.add(SetAside.Kind.RECORD, {_subject(run): reason})


def _subject(run: Run) -> str:
    return f"a stored run of {store.subject(run.job_id, run.cluster)}"


def _mark_runs_with_new_fractions() -> None:
    """Marks runs as changed if the site has changed what part of a card their GRES type is."""
    fractions = settings.GRES_FRACTIONS
    if lock.state().basis.get("fractions", {}) == fractions:
        return
    with lock.writing() as state:
        differences = state.basis.get("fractions", {}).items() ^ fractions.items()
        for gres_type, _ in differences:
            has_type = Q(alloc_tres__icontains=gres_type) | Q(gres_detail__icontains=gres_type)
            Run.objects.filter(has_type).update(change=Run.Change.CHANGED)
        state.basis["fractions"] = fractions


def _prolong(runs: list[Run]) -> set[int]:
    """Adds their new time to the runs that have only grown longer, and returns their ids.

    Most runs are like that, and this spares reading their past.
    """
    runs_by_id = {run.id: run for run in runs if _has_only_grown(run)}
    writer = JobWriter({run.job_id for run in runs_by_id.values()})
    jobs_by_run_id: dict[int, Job] = {}
    for job in writer.stored_by_id.values():
        if job.last_run_id in runs_by_id and not job.is_complete:
            jobs_by_run_id[job.last_run_id] = job
            job.end = max(job.end, runs_by_id[job.last_run_id].seen_at)

    job_ids = [job.id for job in jobs_by_run_id.values()]
    holds = list(Hold.objects.filter(job_id__in=job_ids, run_id__in=list(jobs_by_run_id)))
    lock.note_change(hold.end for hold in holds)
    for hold in holds:
        run_id = cast(int, hold.run_id)
        _prolong_hold(hold, jobs_by_run_id[run_id], until=runs_by_id[run_id].seen_at)
    bulk.write(Hold._meta.db_table, HOLD_COLUMNS, map(attrgetter(*HOLD_COLUMNS), holds), key=["id"])
    writer.save(Changes())
    return set(jobs_by_run_id)


def _has_only_grown(run: Run) -> bool:
    # A suspension is spread over the whole hold, so more time changes the hold's size.
    return run.change == Run.Change.STILL_THERE and run.end is None and not run.suspended_seconds


def _prolong_hold(hold: Hold, job: Job, until: float) -> None:
    added_seconds = max(until - hold.end, 0)
    hold.end += added_seconds
    job.held_seconds += added_seconds * hold.devices
    if hold.cards is not None:
        job.allocated_seconds = (job.allocated_seconds or 0) + added_seconds * hold.cards
