"""Checks of this installation: its settings, its database, and how far capture has come."""

import difflib
import inspect
import re
import time

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

import gpustats.settings
from gpustats.accounting.durations import in_words
from gpustats.config import idle_policy
from gpustats.doctor.verdicts import Verdict, count, some
from gpustats.ledger import lock
from gpustats.ledger.ingest import fetch
from gpustats.ledger.models import Task
from gpustats.lib import disk, times
from gpustats.telemetry import probes

READ_ELSEWHERE = {"GPUSTATS_TOKEN", "GPUSTATS_GPU_ORDER"}  # by the terminal tools, and by the hooks
LATE, STOPPED = 600, 3600  # seconds past the time when a capture was due
LOW_DISK_BYTES = 100_000_000


def known_names() -> set[str]:
    """From the source, since some settings are read only when another is set."""
    written = re.findall(
        r"GPUSTATS_\w*[A-Z0-9]\b", inspect.getsource(gpustats.settings) + inspect.getsource(idle_policy)
    )
    thresholds = [f"GPUSTATS_FINDING_{name.upper()}" for name in vars(settings.FINDING_THRESHOLDS)]
    return {*written, *thresholds, *READ_ELSEWHERE}


def setting_names() -> Verdict:
    known = known_names()
    unknown = sorted(set(settings.GIVEN_NAMES) - known)
    if not unknown:
        return Verdict("ok", "Every GPUSTATS_ name is a setting.")
    guesses = [
        f"{name} to {near}" for name in unknown for near in difflib.get_close_matches(name.upper(), known, 1, 0.8)
    ]
    mend = f"Rename {some(guesses)}." if guesses else "Correct or remove each; see docs/reference/settings.md."
    return Verdict("warning", f"No such setting, so it is ignored: {some(unknown)}.", mend)


def database() -> Verdict:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    return Verdict("ok", f"{connection.display_name} answers, with the database {connection.settings_dict['NAME']}.")


def migrations() -> Verdict:
    executor = MigrationExecutor(connection)
    if waiting := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return Verdict("fault", f"The database lacks {count(len(waiting), 'migration')}.", "Run `gpustats migrate`.")
    loader = executor.loader
    newer = [key for key in loader.applied_migrations if key[0] in loader.migrated_apps and key not in loader.graph]
    if newer:
        saw = f"The database has migrations that this release lacks: {some(map('.'.join, newer))}."
        return Verdict("warning", saw, "Install the release that last migrated it.")
    return Verdict("ok", "The database is up to date.")


def disk_space() -> Verdict:
    free = disk.free_bytes()
    saw = f"The disk of {settings.DATA_DIR} has {free // 1_000_000:,} MB free."
    fix = "Free some space, or move GPUSTATS_DATA_DIR."
    if disk.holds_the_database() and disk.is_full():
        return Verdict("fault", f"{saw} Nothing can be stored.", fix)
    if free < LOW_DISK_BYTES:
        return Verdict("warning", saw, fix)
    return Verdict("ok", saw)


def capture() -> Verdict:
    if not settings.HISTORY_ENABLED:
        return Verdict("note", "Stored history is off.", "To keep it, set NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN=true.")
    scheduler = "`gpustats worker`" if settings.REDIS_URL else "`gpustats serve`, without --no-capture,"
    mend = f"Run `gpustats capture`, and keep {scheduler} running."
    cursor = lock.state().cursor
    error = Task.objects.filter(name="capture").values_list("error", flat=True).first()
    failed = f" The last capture failed: {error}" if error else ""
    if cursor is None:
        return Verdict("fault" if error else "warning", f"Capture has read nothing yet.{failed}", mend)
    lag, kept = time.time() - cursor, probes.retention()
    keeps = f"keeps {in_words(kept)}" if kept else "does not say how long it keeps samples"
    saw = f"Capture is {in_words(lag)} behind, and Prometheus {keeps}."
    if lag < -fetch.LAG:
        saw = f"Capture has read to {times.iso(cursor)}, which is in the future."
        return Verdict("fault", saw, "Set this machine's clock; the next capture then recovers by itself.")
    if kept and lag > kept:
        return Verdict("fault", f"{saw} Up to {in_words(lag - kept)} has expired unread.{failed}", mend)
    overdue = lag - fetch.LAG - settings.CAPTURE_INTERVAL
    if kept and lag > kept / 2:
        return Verdict("fault", f"{saw} Unread samples expire in {in_words(kept - lag)}.{failed}", mend)
    if overdue > LATE or error:
        return Verdict("fault" if overdue > STOPPED else "warning", saw + failed, mend)
    return Verdict("ok", saw)
