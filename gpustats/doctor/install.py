"""Checks of this installation: its settings, its database, and how far capture has come."""

import difflib
import time

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from gpustats.accounting.durations import in_words
from gpustats.doctor.verdicts import Verdict, count, some
from gpustats.ledger import lock
from gpustats.ledger.ingest import fetch
from gpustats.ledger.models import Task
from gpustats.lib import disk, times
from gpustats.telemetry import probes

NAMES_READ_ELSEWHERE = {"GPUSTATS_TOKEN", "GPUSTATS_GPU_ORDER"}  # by the terminal tools, and by the hooks
# Past the time when a task was due.
LATE_SECONDS = 600
STOPPED_SECONDS = 3600
LOW_DISK_BYTES = 100_000_000


def known_names() -> set[str]:
    names = {name for name in settings.KNOWN_NAMES if name.startswith("GPUSTATS_")}
    return names | NAMES_READ_ELSEWHERE


def setting_names() -> Verdict:
    known = known_names()
    unknown = sorted(set(settings.GIVEN_NAMES) - known)
    if not unknown:
        return Verdict("ok", "Every GPUSTATS_ name is a setting.")
    guesses = []
    for name in unknown:
        if close_names := difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.8):
            guesses.append(f"{name} to {close_names[0]}")
    fix = f"Rename {some(guesses)}." if guesses else "Correct or remove each; see docs/reference/settings.md."
    return Verdict("warning", f"No such setting, so it is ignored: {some(unknown)}.", fix)


def database() -> Verdict:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    return Verdict("ok", f"{connection.display_name} answers, with the database {connection.settings_dict['NAME']}.")


def migrations() -> Verdict:
    executor = MigrationExecutor(connection)
    if waiting := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return Verdict("fault", f"The database lacks {count(len(waiting), 'migration')}.", "Run `gpustats migrate`.")
    loader = executor.loader
    newer = []
    for app, name in loader.applied_migrations:
        if app in loader.migrated_apps and (app, name) not in loader.graph:
            newer.append(f"{app}.{name}")
    if newer:
        saw = f"The database has migrations that this release lacks: {some(newer)}."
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
    fix = f"Run `gpustats capture`, and keep {scheduler} running."
    cursor = lock.state().cursor
    error = Task.objects.filter(name="capture").values_list("error", flat=True).first()
    failed = f" The last capture failed: {error}" if error else ""
    if cursor is None:
        return Verdict("fault" if error else "warning", f"Capture has read nothing yet.{failed}", fix)

    lag = time.time() - cursor
    retention = probes.retention()
    keeps = f"keeps {in_words(retention)}" if retention else "does not say how long it keeps samples"
    saw = f"Capture is {in_words(lag)} behind, and Prometheus {keeps}."
    if lag < -fetch.LAG:
        saw = f"Capture has read to {times.iso(cursor)}, which is in the future."
        return Verdict("fault", saw, "Set this machine's clock; the next capture then recovers by itself.")
    if retention and lag > retention:
        return Verdict("fault", f"{saw} Up to {in_words(lag - retention)} has expired unread.{failed}", fix)
    if retention and lag > retention / 2:
        return Verdict("fault", f"{saw} Unread samples expire in {in_words(retention - lag)}.{failed}", fix)
    overdue = lag - fetch.LAG - settings.CAPTURE_INTERVAL
    if overdue > LATE_SECONDS or error:
        return Verdict("fault" if overdue > STOPPED_SECONDS else "warning", saw + failed, fix)
    return Verdict("ok", saw)
