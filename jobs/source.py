"""What slurmrestd and Slurm's own commands both offer."""

import logging
import re
from dataclasses import dataclass
from typing import Protocol

from jobs.errors import SlurmError
from jobs.record import Record, Report

QUICK, SLOW = 15, 300  # seconds allowed for one job, and for a list
logger = logging.getLogger(__name__)


@dataclass
class Queue:
    """The jobs that the controller holds. The cluster is "" if nothing names it."""

    cluster: str
    records: list[Record]

    @classmethod
    def of(cls, cluster: str, records: list[Record]) -> "Queue":
        """Where the reply names no cluster, its records may agree on one."""
        names = {record.cluster for record in records}
        return cls(cluster or (names.pop() if len(names) == 1 else ""), records)


class Source(Protocol):
    """Every method raises SlurmError: Unreachable, Refused or NotOffered where it can tell."""

    def ping(self) -> None:
        """Returns if Slurm is up and lets us read jobs."""

    def queue(self) -> Queue: ...

    def history(self, start: int, end: int, cluster: str = "") -> list[Record]:
        """Every run that waited or ran in the range, whole."""

    def job(self, job_id: str) -> Record | None:
        """The latest run of a raw id."""

    def cancel(self, job_id: str) -> None:
        """Cancels the job with this raw id, and no other task of its array."""


def raw_id(job_id: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,9}", job_id):
        raise SlurmError(f"{job_id[:40]!r} is not a raw job id; give its number alone.")
    return job_id


def latest(records: list[Record], job_id: str) -> Record | None:
    """Asked for an array's own id, Slurm answers with all of its tasks."""
    return max((one for one in records if one.job_id == job_id), key=lambda one: one.submit, default=None)


def cancel_target(record: Record | None, job_id: str) -> str:
    """To Slurm an array's own id means every task, although one task also runs under it."""
    if record is None or record.end is not None:
        raise SlurmError(f"Slurm has no running or waiting job {job_id}, so there is nothing to cancel.")
    if "[" in record.display_id:
        raise SlurmError(f"{job_id} stands for the waiting tasks {record.display_id}; cancel those with scancel.")
    return record.display_id if re.fullmatch(r"[0-9]+_[0-9]+", record.display_id) else job_id


def log(report: Report) -> None:
    if report.bad:
        logger.warning("Skipped %d of Slurm's records, first %s", report.bad, report.faults[0])
