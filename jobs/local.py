"""Slurm's own commands on this machine: sacct, with squeue and scancel."""

import json
import os
import re
import secrets
import subprocess
import time
from dataclasses import dataclass
from datetime import UTC

from jobs import files, sacct_text, slurm_json, source, table
from jobs.errors import NotOffered, Refused, ResultUnknown, SlurmError, Unreachable
from jobs.record import Record, Report


@dataclass
class Local:
    conf: str = ""

    def ping(self) -> None:
        self._sacct(source.QUICK, Report(), "--jobs=1", "--allocations")

    def queue(self, report: Report | None = None) -> source.Queue:
        """Adds what accounting lacks: held jobs, and the GPUs at sites that record no GPU TRES."""
        return self._squeue(source.SLOW, report or Report())

    def history(self, start: int, end: int, cluster: str = "", report: Report | None = None) -> list[Record]:
        where = [f"--clusters={cluster}"] if cluster else []
        return self._sacct(source.SLOW, report or Report(), f"--starttime=uts{start}", f"--endtime=uts{end}", *where)

    def job(self, job_id: str) -> Record | None:
        selection = f"--jobs={source.raw_id(job_id)}"
        report = Report()
        try:
            records = self._squeue(source.QUICK, report, selection).records
        except NotOffered:
            records = self._sacct(source.QUICK, report, selection)
        return source.latest(records, job_id, report)

    def cancel(self, record: Record) -> None:
        try:
            self._run(source.QUICK, "scancel", source.cancel_target(record))
        except Refused as error:
            raise source.cancel_refusal(record, error.slurm_words) from None
        except Unreachable as error:
            raise ResultUnknown(str(error)) from None

    def _squeue(self, limit: int, report: Report, *options: str) -> source.Queue:
        now = int(time.time())
        try:
            reply = json.loads(self._run(limit, "squeue", "--json", "--all", "--states=all", *options), strict=False)
        except Unreachable:
            raise
        except (SlurmError, ValueError) as error:
            if "Invalid job id" in str(error):
                return source.Queue("", [])
            raise NotOffered(f"`squeue --json` does not work here ({error}); install Slurm's JSON plugin.") from None
        for number, words in slurm_json.errors(reply):
            if number not in slurm_json.NOTHING_FOUND:
                raise Unreachable(f"squeue failed ({words}); see that slurmctld runs.")
        records = list(slurm_json.records(reply, report, now))
        return source.Queue.of(slurm_json.cluster(reply), records)

    def _sacct(self, limit: int, report: Report, *options: str) -> list[Record]:
        # sacct escapes nothing, so no job's name may be able to hold the delimiter and forge a row.
        delimiter = "".join(secrets.choice("|#~^@!") for _ in range(24))
        now = int(time.time())
        fixed = ["--allusers", "--duplicates", "--parsable2", "--noconvert", f"--format={table.FORMAT}"]
        text = self._run(limit, "sacct", *fixed, f"--delimiter={delimiter}", *options)
        records = list(sacct_text.records(text.split("\n"), UTC, report))
        for record in records:
            record.seen_at = now if record.end is None else record.seen_at
        return records

    def _run(self, limit: int, program: str, *arguments: str) -> str:
        # A user's own defaults would filter or reshape the output.
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("SACCT_", "SQUEUE_", "SCANCEL_"))
        }
        env |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}
        env |= {"SLURM_CONF": self.conf} if self.conf else {}
        try:
            done = subprocess.run(
                [program, *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit
            )
        except OSError as error:
            raise SlurmError(f"Cannot run {program} ({error.strerror}); put Slurm's commands on the PATH.") from None
        except subprocess.TimeoutExpired:
            raise Unreachable(
                f"{program} did not answer in {limit} s; see that Slurm runs, and check SLURM_CONF."
            ) from None
        cause = " ".join(files.decode(done.stderr).split())[:300]
        source.check_range(cause)
        if not done.returncode and not (program == "scancel" and "error" in cause):
            return files.decode(done.stdout)
        if re.search(r"authentica|credential|munge|denied|invalid user", cause, re.I):
            raise Refused(f"Slurm refused {program} ({cause})", "check munge, and the rights of this user", cause)
        if done.returncode < 0 or source.DOWN.search(cause):
            raise Unreachable(f"{program} cannot reach Slurm ({cause}); see that it runs, and check SLURM_CONF.")
        if "accounting storage is disabled" in cause:
            raise NotOffered("Slurm keeps no accounting here; set up slurmdbd to read past jobs.")
        raise SlurmError(f"{program} failed ({cause or f'status {done.returncode}'}); try it by hand as this user.")
