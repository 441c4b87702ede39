"""Checks of the work in the background: its tasks, the runs that it has yet to link, and what it has set aside."""

import time

from django.conf import settings

from gpustats.accounting.durations import in_words
from gpustats.doctor.install import LATE_SECONDS
from gpustats.doctor.verdicts import Verdict, count
from gpustats.ledger import set_aside
from gpustats.ledger.models import SetAside, Task
from gpustats.lib import times
from gpustats.telemetry import probes
from jobs.models import Run

MAX_EXAMPLES = 3
SET_ASIDE_WARNING_DAYS = 7
SET_ASIDE_NOUNS = {SetAside.Kind.RECORD: "Slurm record", SetAside.Kind.SERIES: "series"}
SERIES_FIX = "Correct the exporter or the scrape configuration, or leave them out with GPU_METRICS_LABEL_FILTER."


def tasks() -> Verdict:
    """Checks the periodic tasks other than capture, which has a check of its own."""
    is_on = {"slurm": settings.SLURM_SOURCE, "upkeep": True, "idle policy": settings.IDLE_POLICY.is_on}
    names = [name for name, setting in is_on.items() if setting]
    have_run = list(Task.objects.filter(name__in=names, runs__gt=0).order_by("name"))
    # Health runs only when there are new samples, and a capture by hand settles too. So these are never overdue.
    occasional = Task.objects.filter(name__in=["health", "settle"]).order_by("name")
    if failing := [task for task in (*have_run, *occasional) if task.error]:
        saw = " ".join(f"The {task.name} task failed: {task.error}" for task in failing)
        is_lasting = any(_is_overdue(task) for task in failing)
        return Verdict("fault" if is_lasting else "warning", saw, "Fix the cause; the next run catches up.")
    if overdue := [task for task in have_run if _is_overdue(task)]:
        saw = " ".join(f"The {task.name} task last finished at {times.iso(task.succeeded_at)}." for task in overdue)
        return Verdict("warning", saw, "Keep `gpustats serve` or `gpustats worker` running, and see its log.")
    return Verdict("ok", "No task is failing or overdue.")


def _is_overdue(task: Task) -> bool:
    return time.time() - (task.succeeded_at or 0) > settings.CAPTURE_INTERVAL + LATE_SECONDS


def linking() -> Verdict:
    waiting = Run.objects.filter(change__gt=Run.Change.NONE).count()
    if not waiting:
        return Verdict("ok", "No run of Slurm's is waiting to be linked.")
    # Upkeep links every run, so none has waited since before it last succeeded.
    upkeep = Task.objects.filter(name="upkeep").first()
    if upkeep and not upkeep.error and not _is_overdue(upkeep):
        return Verdict("ok", f"Linking is under way, with {count(waiting, 'run')} to go.")
    saw = f"The figures lack Slurm's latest word on {count(waiting, 'run')}, still waiting to be linked."
    return Verdict("warning", saw, "Run `gpustats capture`, which links them or says why it cannot.")


def readable_series() -> Verdict:
    """Checks the series in Prometheus itself, which also works before the first capture and without history."""
    reasons = probes.unreadable(settings.CAPTURE_FILTER)
    if settings.LIVE_FILTER != settings.CAPTURE_FILTER:
        reasons |= probes.unreadable(settings.LIVE_FILTER)
    if not reasons:
        return Verdict("ok", "Every current series can be read.")
    examples = " ".join(_example(subject, reasons[subject]) for subject in sorted(reasons)[:MAX_EXAMPLES])
    saw = f"{count(len(reasons), 'series')} cannot be read now. {examples}"
    return Verdict("warning", saw, SERIES_FIX)


def set_aside_notes() -> Verdict:
    counts = {kind: number for kind, number in set_aside.counts().items() if number}
    if not counts:
        return Verdict("ok", "No series or Slurm record is set aside.")
    amounts = " and ".join(count(number, SET_ASIDE_NOUNS[kind]) for kind, number in counts.items())
    notes = set_aside.latest(MAX_EXAMPLES)
    examples = " ".join(_example(note.subject, note.reason) for note in notes)
    last_seen = max(note.last_seen for note in notes)
    age = max(time.time() - last_seen, 0)
    saw = f"Set aside, or not to be believed: {amounts}, last met {in_words(age)} ago. {examples}"
    fix = "Correct them at their source. You can list or delete the notes from the Status page."
    return Verdict("warning" if age < SET_ASIDE_WARNING_DAYS * times.DAY else "note", saw, fix)


def _example(subject: str, reason: str) -> str:
    return f"{subject}: {reason.rstrip('.')}."
