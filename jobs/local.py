"""Slurm's own commands on this machine: sacct, with squeue, sinfo, scancel and sacctmgr."""

import json
import os
import re
import secrets
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property

from jobs import associations, header, nodes, sacct_text, slurm_json, source
from jobs.associations import Listing
from jobs.errors import NotOffered, Refused, ResultUnknown, SlurmError, Unreachable
from jobs.nodes import Node
from jobs.record import Record, Report

DENIED_WORDS = re.compile(r"authentica|credential|munge|denied|invalid user", re.I)
# A user's own defaults would filter or reshape the output.
USER_DEFAULT_PREFIXES = ("SACCT_", "SQUEUE_", "SCANCEL_", "SINFO_")


@dataclass
class Local:
    """A `source.Source` that runs Slurm's commands."""

    conf: str = ""  # the path of slurm.conf

    def ping(self) -> None:
        self._sacct(source.JOB_TIMEOUT_SECONDS, Report(), "--jobs=1", "--allocations")

    def queue(self, report: Report | None = None) -> source.Queue:
        """Adds what accounting lacks: held jobs, and the GPUs at sites that record no GPU TRES."""
        return self._squeue(source.LIST_TIMEOUT_SECONDS, report or Report())

    def history(self, start: int, end: int, cluster: str = "", report: Report | None = None) -> list[Record]:
        options = [f"--starttime=uts{start}", f"--endtime=uts{end}"]
        if cluster:
            options.append(f"--clusters={cluster}")
        return self._sacct(source.LIST_TIMEOUT_SECONDS, report or Report(), *options)

    def associations(self) -> Listing:
        return self._sacctmgr(*associations.TREE_QUERY)

    def coordinators(self) -> Listing:
        return self._sacctmgr(*associations.COORDINATOR_QUERY)

    def nodes(self) -> list[Node]:
        options = ["--all", "--local", "--Node", "--noheader", f"--Format={nodes.SINFO_FORMAT}"]
        return nodes.from_sinfo(self._run(source.NODES_TIMEOUT_SECONDS, "sinfo", *options))

    def job(self, job_id: str) -> Record | None:
        selection = f"--jobs={source.raw_id(job_id)}"
        report = Report()
        try:
            records = self._squeue(source.JOB_TIMEOUT_SECONDS, report, selection).records
        except NotOffered:
            records = self._sacct(source.JOB_TIMEOUT_SECONDS, report, selection)
        return source.latest(records, job_id, report)

    def cancel(self, record: Record) -> None:
        try:
            self._run(source.JOB_TIMEOUT_SECONDS, "scancel", source.cancel_target(record))
        except Refused as error:
            raise source.cancel_refusal(record, error.slurm_words) from None
        except Unreachable as error:
            raise ResultUnknown(error.cause, error.fix) from None

    def _squeue(self, timeout: int, report: Report, *options: str) -> source.Queue:
        now = int(time.time())
        try:
            output = self._run(timeout, "squeue", "--json", "--all", "--states=all", *options)
            reply = json.loads(output, strict=False)
        except Unreachable:
            raise
        except (SlurmError, ValueError) as error:
            if "Invalid job id" in str(error):  # squeue has no other sign of it
                return source.Queue("", [])
            raise NotOffered(f"`squeue --json` does not work here ({error})", "install Slurm's JSON plugin") from None
        for fault in slurm_json.errors(reply):
            if not fault.means_nothing_found:
                raise Unreachable(f"squeue failed ({fault.words})", "see that slurmctld runs")
        records = list(slurm_json.records(reply, report, now))
        return source.Queue.of(slurm_json.cluster(reply), records)

    def _sacct(self, timeout: int, report: Report, *options: str) -> list[Record]:
        # sacct escapes nothing, so no job's name may be able to hold the delimiter and forge a row.
        delimiter = "".join(secrets.choice("|#~^@!") for _ in range(24))
        now = int(time.time())
        fixed = ["--allusers", "--duplicates", "--parsable2", "--noconvert", f"--format={self._format}"]
        text = self._run(timeout, "sacct", *fixed, f"--delimiter={delimiter}", *options)
        records = list(sacct_text.records(_whole_rows(text, delimiter), UTC, report))
        for record in records:
            if record.end is None:
                record.seen_at = now
        return records

    @cached_property
    def _format(self) -> str:
        """The columns to ask for. sacct refuses any that its version lacks."""
        offered = self._run(source.JOB_TIMEOUT_SECONDS, "sacct", "--helpformat").split()
        # Free text goes first, so that a row is whole once it has all its delimiters.
        return ",".join([*(name for name in header.SUBMISSION_COLUMNS if name in offered), header.FORMAT])

    def _sacctmgr(self, *query: str) -> Listing:
        return associations.from_text(self._run(source.LIST_TIMEOUT_SECONDS, "sacctmgr", "--parsable2", *query))

    def _run(self, timeout: int, program: str, *arguments: str) -> str:
        """Returns the program's output."""
        try:
            done = subprocess.run(
                [program, *arguments],
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except OSError as error:
            raise SlurmError(f"Cannot run {program} ({error.strerror})", "put Slurm's commands on the PATH") from None
        except subprocess.TimeoutExpired:
            cause = f"{program} did not answer in {timeout} s"
            raise Unreachable(cause, "see that Slurm runs, and check SLURM_CONF") from None
        slurm_words = source.one_short_line(source.decode(done.stderr))
        source.check_range(slurm_words)
        # scancel can fail and still exit with 0.
        if done.returncode or (program == "scancel" and "error" in slurm_words):
            raise _failure(program, done.returncode, slurm_words)
        return source.decode(done.stdout)

    def _environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(USER_DEFAULT_PREFIXES)}
        environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}
        if self.conf:
            environment["SLURM_CONF"] = self.conf
        return environment


def _whole_rows(text: str, delimiter: str) -> Iterator[str]:
    """Yields sacct's header and rows, however many lines a row takes. A submit line may hold a whole script."""
    lines = text.split("\n")
    delimiters_in_row = lines[0].count(delimiter)
    row: list[str] = []
    delimiters = 0
    for line in lines:
        row.append(line)
        delimiters += line.count(delimiter)
        if delimiters >= delimiters_in_row:
            yield "\n".join(row)
            row = []
            delimiters = 0
    yield "\n".join(row)


def _failure(program: str, status: int, slurm_words: str) -> SlurmError:
    """Returns the error for a command that failed. Slurm's commands tell their faults apart only in words."""
    if DENIED_WORDS.search(slurm_words):
        fix = "check munge, and the rights of this user"
        return Refused(f"Slurm refused {program} ({slurm_words})", fix, slurm_words)
    if status < 0 or source.DOWN_WORDS.search(slurm_words):
        return Unreachable(f"{program} cannot reach Slurm ({slurm_words})", "see that it runs, and check SLURM_CONF")
    if "accounting storage is disabled" in slurm_words or "not running a supported accounting" in slurm_words:
        return NotOffered("Slurm keeps no accounting here", "set up slurmdbd to read past jobs")
    reason = slurm_words or f"status {status}"
    return SlurmError(f"{program} failed ({reason})", "try it by hand as this user")
