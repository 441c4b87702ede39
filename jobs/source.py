"""What slurmrestd and Slurm's own commands both offer."""

import re
from dataclasses import dataclass
from typing import Protocol

from jobs.associations import Listing
from jobs.errors import Refused, SlurmError, TooWide
from jobs.nodes import Node
from jobs.record import Record, Report

JOB_TIMEOUT_SECONDS = 15  # for a request about one job
LIST_TIMEOUT_SECONDS = 300
NODES_TIMEOUT_SECONDS = 45  # the next sync waits for it
MAX_ERROR_CHARACTERS = 300
DOWN_WORDS = re.compile(r"connect|unable to contact|timed out|zero bytes|communication", re.I)


@dataclass
class Queue:
    """The jobs that the controller holds. The cluster is "" if nothing names it."""

    cluster: str
    records: list[Record]

    @classmethod
    def of(cls, cluster: str, records: list[Record]) -> "Queue":
        """Returns the queue. Where the reply names no cluster, its records may agree on one."""
        names = {record.cluster for record in records}
        if not cluster and len(names) == 1:
            cluster = names.pop()
        return cls(cluster, records)


class Source(Protocol):
    """Every method raises SlurmError: Unreachable, Refused or NotOffered where it can tell."""

    def ping(self) -> None:
        """Returns if Slurm is up and lets us read jobs."""

    def queue(self, report: Report | None = None) -> Queue:
        """Returns the controller's jobs. Here and in `history`, unreadable records go to `report`."""

    def history(self, start: int, end: int, cluster: str = "", report: Report | None = None) -> list[Record]:
        """Returns every run that waited or ran in the range, whole. Raises TooWide if slurmdbd wants less."""

    def associations(self) -> Listing:
        """Returns the parent of each account, on every cluster."""

    def coordinators(self) -> Listing:
        """Returns the coordinators of each account."""

    def nodes(self) -> list[Node]:
        """Returns the controller's GPU nodes."""

    def job(self, job_id: str) -> Record | None:
        """Returns the latest run of a raw id, from the controller where that can be asked."""

    def cancel(self, record: Record) -> None:
        """Asks Slurm to cancel this job, and no other task of its array.

        Returning proves nothing, as some versions refuse in silence: read the job again.
        After any error but ResultUnknown, the job was not cancelled.
        """


def decode(raw: bytes) -> str:
    """Returns text from Slurm itself, which passes on whatever bytes a user put in a name."""
    return raw.decode("utf-8-sig", errors="replace")


def one_short_line(slurm_words: str) -> str:
    return " ".join(slurm_words.split())[:MAX_ERROR_CHARACTERS]


def raw_id(job_id: str) -> str:
    """Returns the id once it is known to be a bare number, and so safe in a URL or a command."""
    if not re.fullmatch(r"[1-9][0-9]{0,9}", job_id):
        raise SlurmError(f"{job_id[:40]!r} is not a raw job id", "give its number alone")
    return job_id


def latest(records: list[Record], job_id: str, report: Report) -> Record | None:
    """Returns the latest run of a raw id. Asked for an array's own id, Slurm answers with all of its tasks."""
    for rejection in report.rejections:
        if rejection.job_id == job_id:
            raise SlurmError(f"Slurm's record of job {job_id} cannot be read, as {rejection.reason}.")
    runs = [record for record in records if record.job_id == job_id]
    return max(runs, key=lambda run: run.submit, default=None)


def cancel_target(record: Record) -> str:
    """Returns the id that names this job alone: 100_3 for an array task, and else the raw id."""
    if "[" in record.display_id:
        raise SlurmError(
            f"{record.job_id} stands for the waiting tasks {record.display_id}", "cancel those with scancel"
        )
    if re.fullmatch(r"[0-9]+_[0-9]+", record.display_id):
        return record.display_id
    return raw_id(record.job_id)


def cancel_refusal(record: Record, slurm_words: str) -> Refused:
    return Refused(
        f"Slurm refused to cancel job {record.display_id} ({slurm_words})",
        "give gpustats' Slurm user AdminLevel=Operator",
    )


def check_range(slurm_words: str) -> None:
    """Raises TooWide if that is what Slurm's error says. sacct gives only the words, and no number."""
    if "Too wide of a date range" in slurm_words or "Query result exceeds size limit" in slurm_words:
        raise TooWide(
            f"slurmdbd turned down the query ({slurm_words})",
            "raise MaxQueryTimeRange in slurmdbd.conf, or give gpustats' Slurm user AdminLevel=Operator",
        )
