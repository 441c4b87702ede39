"""Links the runs that Slurm has changed."""

from django.conf import settings
from django.db import Error as DatabaseError

from gpustats.ledger import bulk, lock, node_models, set_aside
from gpustats.ledger.linking import relink
from gpustats.ledger.linking.job_writer import Changes, JobWriter
from gpustats.ledger.models import Hold, SetAside, State
from gpustats.lib.errors import first_line
from jobs import plausible, store
from jobs.models import Run

RUNS_AT_ONCE = 2000


def catch_up() -> None:
    """In batches, each its own transaction, so that a large import does not hold capture up."""
    _notice_new_fractions()
    _link_changed_runs()
    node_models.mark_outdated_runs()  # after linking, which may show what cluster a node is in
    _link_changed_runs()


def _link_changed_runs() -> None:
    changed = Run.objects.filter(change__gt=0).order_by("id")
    while changed.exists():
        with bulk.no_garbage_collection(), lock.writing() as state:
            runs = list(changed[:RUNS_AT_ONCE])
            set_aside.remove(SetAside.Kind.RECORD, map(_subject, runs))
            for run in runs:
                try:
                    plausible.check(run)  # an earlier release may have stored it
                except ValueError as error:
                    _set_aside(run, str(error))
            _link_or_set_aside(state, runs)


def _link_or_set_aside(state: State, runs: list[Run]) -> None:
    """Links runs. If that fails, it tries half of the raw ids at a time, until those at fault are found."""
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
            _link(state, runs)
            return
        first_half = set(raw_ids[: len(raw_ids) // 2])
        _link_or_set_aside(state, [run for run in runs if run.job_id in first_half])
        _link_or_set_aside(state, [run for run in runs if run.job_id not in first_half])


def _link(state: State, runs: list[Run]) -> None:
    prolonged = _prolong([run for run in runs if run.change == Run.Change.STILL_THERE])
    relink.relink(state, {run.job_id for run in runs if run.id not in prolonged}, Changes())
    linked = [run.id for run in runs if run.change != Run.Change.SET_ASIDE]
    Run.objects.filter(id__in=linked).update(change=Run.Change.NONE)


def _set_aside(run: Run, reason: str) -> None:
    """Keeps a run out of the figures. Its record stays."""
    run.change = Run.Change.SET_ASIDE
    run.save(update_fields=["change"])
    set_aside.add(SetAside.Kind.RECORD, {_subject(run): reason})


def _subject(run: Run) -> str:
    return f"a stored run of {store.subject(run.job_id, run.cluster)}"


def _notice_new_fractions() -> None:
    if lock.state().basis.get("fractions", {}) != settings.GRES_FRACTIONS:
        with lock.writing() as state:
            for kind, _ in state.basis.get("fractions", {}).items() ^ settings.GRES_FRACTIONS.items():
                runs = Run.objects.filter(alloc_tres__icontains=kind) | Run.objects.filter(gres_detail__icontains=kind)
                runs.update(change=Run.Change.CHANGED)
            state.basis["fractions"] = settings.GRES_FRACTIONS


def _prolong(runs: list[Run]) -> set[int]:
    """Most runs have only grown longer; adding that spares reading their past. Returns the ids of those dealt with."""
    by_id = {run.id: run for run in runs if run.end is None and not run.suspended_seconds}
    book = JobWriter({run.job_id for run in by_id.values()})
    jobs = {job.last_run_id: job for job in book.by_id.values() if job.last_run_id in by_id and not job.is_complete}
    holds = list(Hold.objects.filter(job_id__in=[job.id for job in jobs.values()], run_id__in=list(jobs)))
    lock.note_change(hold.end for hold in holds)
    for hold in holds:
        job, more = jobs[hold.run_id or 0], max(by_id[hold.run_id or 0].seen_at - hold.end, 0)
        hold.end += more
        job.held_seconds += more * hold.devices
        if hold.cards is not None:
            job.allocated_seconds = (job.allocated_seconds or 0) + more * hold.cards
    for run_id, job in jobs.items():
        job.end = max(job.end, by_id[run_id or 0].seen_at)
    columns = [column.attname for column in Hold._meta.concrete_fields]
    bulk.write(Hold._meta.db_table, columns, ([getattr(hold, name) for name in columns] for hold in holds), key=["id"])
    book.save(Changes())
    return {run_id for run_id in jobs if run_id}
