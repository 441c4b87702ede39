"""Runs every check, in the order of the chain from a GPU to the database."""

import time
from collections.abc import Callable
from functools import cache
from typing import TypedDict

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connections

from gpustats.doctor import background, install, prometheus, series, slurm
from gpustats.doctor.verdicts import State, Verdict, from_error
from gpustats.lib.deadlines import within
from gpustats.lib.errors import UserError, first_line
from gpustats.lib.redaction import redact
from gpustats.telemetry import probes

LIMIT = 25  # seconds for one check
DATABASE_MEND = "See that it runs, and check SLURM_JOB_METRICS_DATABASE_URL, or GPUSTATS_DATA_DIR for SQLite."


class Check(TypedDict):
    name: str
    state: State
    saw: str
    mend: str


def run() -> list[Check]:
    present = cache(lambda: probes.present(settings.CAPTURE_FILTER))
    both = cache(lambda: slurm.Both(probes.recent(settings.CAPTURE_FILTER), time.time(), slurm.queue()))
    # Each with the checks that it rests on.
    plan: list[tuple[str, Callable[[], Verdict], list[str]]] = [
        ("Settings", install.setting_names, []),
        ("Database", install.database, []),
        ("Migrations", install.migrations, ["Database"]),
        ("Disk", install.disk_space, []),
        ("Prometheus", prometheus.answers, []),
        ("Clock", prometheus.clock, ["Prometheus"]),
        ("Exporters", prometheus.exporters, ["Prometheus"]),
        ("Filter", prometheus.label_filter, ["Exporters"]),
        ("Job labels", lambda: series.job_labels(present()), ["Filter"]),
        ("Metrics", lambda: series.metrics(present()), ["Filter"]),
        ("Duplicates", lambda: series.duplicates(present()), ["Filter"]),
        ("Rules", lambda: prometheus.rules(any(one.job_id for one in present())), ["Filter"]),
        ("Slurm", slurm.answers if settings.SLURM_SOURCE else _no_slurm, []),
        ("Unlabelled jobs", lambda: slurm.unlabelled_jobs(both()), ["Slurm", "Job labels"]),
        ("Stale labels", lambda: slurm.stale_labels(both()), ["Slurm", "Job labels"]),
        ("MIG labels", lambda: slurm.mig_labels(both()), ["Slurm", "Job labels"]),
        ("Readable series", background.readable_series, ["Prometheus"]),
        ("Tasks", background.tasks, ["Migrations"]),
        ("Linking", background.linking, ["Migrations"]),
        ("Set aside", background.set_aside_notes, ["Migrations"]),
        ("Capture", install.capture, ["Migrations", "Prometheus"]),
    ]
    broken = {} if settings.SLURM_SOURCE else {"Slurm": "Slurm"}  # by check, the first link that it waits for
    checks: list[Check] = []
    for name, check, needs in plan:
        if cause := next(filter(None, map(broken.get, needs)), None):
            verdict, broken[name] = Verdict("skipped", f"Waits for {cause}."), cause
        elif (verdict := _limited(check)).state == "fault":
            broken[name] = name
        checks.append({"name": name, "state": verdict.state, "saw": redact(verdict.saw), "mend": redact(verdict.mend)})
    return checks


def _no_slurm() -> Verdict:
    mend = "Set SLURM_SERVER for slurmrestd, or GPUSTATS_SLURM_SOURCE=sacct."
    return Verdict("note", "No Slurm source is set, so only imported jobs have owners.", mend)


def _limited(check: Callable[[], Verdict]) -> Verdict:
    """A locked table or a trickling reply has no time limit of its own."""

    def work() -> Verdict:
        try:
            return check()
        finally:
            connections.close_all()

    try:
        return within(LIMIT, work)
    except TimeoutError:
        return Verdict("fault", f"There was no answer in {LIMIT} s.", "See that the server is healthy and not locked.")
    except UserError as error:
        return from_error(error)
    except DatabaseError as error:
        return Verdict("fault", f"The database failed ({first_line(error)}).", DATABASE_MEND)
    except Exception as error:  # one strange reply must not hide the other checks
        return Verdict("fault", f"The reply made no sense ({error!r:.200}).", "Check the address in the settings.")
