"""Runs every check, in the order of the chain from a GPU to the database."""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connections

from gpustats.doctor import background, health, install, prometheus, series, signin, slurm
from gpustats.doctor.verdicts import State, Verdict, from_error
from gpustats.lib.deadlines import within
from gpustats.lib.errors import UserError, first_line
from gpustats.lib.redaction import redact
from gpustats.telemetry import probes

CHECK_TIMEOUT_SECONDS = 25
DATABASE_FIX = "See that it runs, and check SLURM_JOB_METRICS_DATABASE_URL, or GPUSTATS_DATA_DIR for SQLite."


class Check(NamedTuple):
    name: str
    examine: Callable[[], Verdict]
    needs: tuple[str, ...] = ()  # the checks that must find no fault first


class Result(NamedTuple):
    name: str
    state: State
    saw: str
    fix: str

    def as_json(self) -> dict[str, str]:
        # Scripts read the fix under its released key.
        return {"name": self.name, "state": self.state, "saw": self.saw, "mend": self.fix}


def run() -> list[Result]:
    """Returns every check's result. A check that needs a broken one is skipped."""
    blockers = {}  # for each check that is broken or skipped, the broken one behind it
    if not settings.SLURM_SOURCE:
        blockers["Slurm"] = "Slurm"
    results = []
    for check in _checks():
        waits_for = [blockers[name] for name in check.needs if name in blockers]
        if waits_for:
            verdict = Verdict("skipped", f"Waits for {waits_for[0]}.")
            blockers[check.name] = waits_for[0]
        else:
            verdict = _examine(check)
            if verdict.state == "fault":
                blockers[check.name] = check.name
        results.append(Result(check.name, verdict.state, redact(verdict.saw), redact(verdict.fix)))
    return results


def _checks() -> list[Check]:
    # Several checks share each of these, which is read when the first needs it.
    @cache
    def samples() -> list[probes.LatestSample]:
        return probes.present(settings.CAPTURE_FILTER)

    @cache
    def labels_and_queue() -> slurm.LabelsAndQueue:
        return slurm.LabelsAndQueue(probes.recent(settings.CAPTURE_FILTER), time.time(), slurm.queue())

    def rules() -> Verdict:
        return prometheus.rules(has_jobs=any(sample.job_id for sample in samples()))

    return [
        Check("Settings", install.setting_names),
        Check("Database", install.database),
        Check("Migrations", install.migrations, needs=("Database",)),
        Check("Disk", install.disk_space),
        Check("Prometheus", prometheus.answers),
        Check("Clock", prometheus.clock, needs=("Prometheus",)),
        Check("Exporters", prometheus.exporters, needs=("Prometheus",)),
        Check("Filter", prometheus.label_filter, needs=("Exporters",)),
        Check("Job labels", lambda: series.job_labels(samples()), needs=("Filter",)),
        Check("Metrics", lambda: series.metrics(samples()), needs=("Filter",)),
        Check("Health counters", lambda: health.counters_published(samples()), needs=("Filter",)),
        Check("Duplicates", lambda: series.duplicates(samples()), needs=("Filter",)),
        Check("Rules", rules, needs=("Filter",)),
        Check("Slurm", slurm.answers if settings.SLURM_SOURCE else _no_slurm),
        Check("Unlabelled jobs", lambda: slurm.unlabelled_jobs(labels_and_queue()), needs=("Slurm", "Job labels")),
        Check("Stale labels", lambda: slurm.stale_labels(labels_and_queue()), needs=("Slurm", "Job labels")),
        Check("MIG labels", lambda: slurm.mig_labels(labels_and_queue()), needs=("Slurm", "Job labels")),
        Check("Readable series", background.readable_series, needs=("Prometheus",)),
        Check("Tasks", background.tasks, needs=("Migrations",)),
        Check("Linking", background.linking, needs=("Migrations",)),
        Check("Set aside", background.set_aside_notes, needs=("Migrations",)),
        Check("Capture", install.capture, needs=("Migrations", "Prometheus")),
        *_sign_in_checks(),
    ]


def _sign_in_checks() -> list[Check]:
    checks = []
    if settings.SLURM_LOGIN:
        checks.append(Check("Slurm login", signin.slurm_tokens))
    if settings.OIDC.issuer:
        checks.append(Check("OIDC", signin.oidc_provider))
    return checks


def _no_slurm() -> Verdict:
    fix = "Set SLURM_SERVER for slurmrestd, or GPUSTATS_SLURM_SOURCE=sacct."
    return Verdict("note", "No Slurm source is set, so only imported jobs have owners.", fix)


def _examine(check: Check) -> Verdict:
    """Runs a check, and turns any error into a fault. A locked table or a trickling reply needs the timeout."""

    def work() -> Verdict:
        try:
            return check.examine()
        finally:
            connections.close_all()

    try:
        return within(CHECK_TIMEOUT_SECONDS, work)
    except TimeoutError:
        saw = f"There was no answer in {CHECK_TIMEOUT_SECONDS} s."
        return Verdict("fault", saw, "See that the server is healthy and not locked.")
    except UserError as error:
        return from_error(error)
    except DatabaseError as error:
        return Verdict("fault", f"The database failed ({first_line(error)}).", DATABASE_FIX)
    except Exception as error:  # one strange reply must not hide the other checks
        return Verdict("fault", f"The reply made no sense ({error!r:.200}).", "Check the address in the settings.")
