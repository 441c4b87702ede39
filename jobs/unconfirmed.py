"""Checks accounting's runs against the controller, since accounting can show a job as running for ever."""

import time
from dataclasses import dataclass, field

from jobs import gres, runaways, store
from jobs.record import Record, Report
from jobs.source import Queue

# A job that began after the queue was read is not in it, and Slurm's clock may be ahead of ours.
YOUNG_RUN_SECONDS = 600
RUNAWAY_FIX = "See `sacctmgr show runawayjobs`."


@dataclass
class Doubts:
    """What the controller said in one pass of the sync."""

    is_controller_down: bool = False
    submit_times: dict[str, int] = field(default_factory=dict)  # of the runs that the controller holds, by raw id
    unreadable_ids: set[str] = field(default_factory=set)  # which it holds too
    heard_at: float = 0

    def hear_controller(self, queue: Queue, report: Report) -> None:
        self.submit_times = {record.job_id: record.submit for record in queue.records}
        self.unreadable_ids = {rejection.job_id for rejection in report.rejections}
        self.heard_at = time.time()

    def limit(self, records: list[Record], controller_cluster: str | None) -> dict[str, str]:
        """Keeps runs that may be over from growing. Returns the runaways with GPUs: the reason, by subject."""
        reasons = {}
        for record in records:
            if self.is_controller_down and record.end is None:
                _do_not_prolong(record)
                continue
            reason = self._limit_runaway(record, controller_cluster)
            if reason and gres.gpus(record.alloc_tres, record.gres_detail):
                reasons[store.subject(record.job_id, record.cluster)] = f"{reason} {RUNAWAY_FIX}"
        return reasons

    def _limit_runaway(self, record: Record, controller_cluster: str | None) -> str:
        """Returns why the run is a runaway, or "" if it is not."""
        if record.end is not None or record.cluster != controller_cluster:
            # No controller can be asked, so its time limit is all there is to go by.
            runaways.mark(record)
            return runaways.explain(record) if record.is_runaway else ""
        if self._is_held(record):
            return ""
        _do_not_prolong(record)
        if record.start is None or record.start > self.heard_at - YOUNG_RUN_SECONDS:
            return ""
        return (
            "Accounting shows it running, but the controller does not hold it, "
            "so it is billed only until it was last seen to run."
        )

    def _is_held(self, record: Record) -> bool:
        if record.job_id in self.unreadable_ids:
            return True
        # After a requeue, or when ids have wrapped, the controller holds a later run under the same id.
        submit = self.submit_times.get(record.job_id)
        return submit is not None and submit <= max(record.submit, record.start or 0)


def _do_not_prolong(record: Record) -> None:
    record.seen_at = record.start or record.submit
