"""Loads rows of sacct's text into the ledger, in the test's own process."""

from datetime import UTC

from gpustats.ledger import lock
from gpustats.ledger.linking import changed_runs
from jobs import sacct_text, sync
from jobs.record import Report
from jobs.store import Tally
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T


def row(job, raw_id=None, start=T, seconds=HOUR, **columns):
    usual = dict(JobID=job, JobIDRaw=raw_id or job, Cluster="hpc", User="ana", Account="physics", Partition="gpu")
    usual |= dict(State="COMPLETED", Submit=start - 60, Start=start, End=start + seconds, NodeList="a")
    usual |= dict(AllocTRES="cpu=8,gres/gpu=1,mem=16G,node=1", ReqTRES="", TotalCPU="", MaxRSS="", Timelimit="")
    return usual | dict(SubmitLine="") | columns


def waiting(array_id, tasks, **columns):
    unstarted = dict(State="PENDING", Start="Unknown", End="Unknown", NodeList="None assigned", AllocTRES="")
    return row(f"{array_id}_[{tasks}]", array_id, **unstarted | dict(ReqTRES="gres/gpu=1") | columns)


def load(*rows):
    lines = ["|".join(map(str, cells)) + "\n" for cells in [rows[0], *(each.values() for each in rows)]]
    report = Report()
    records = list(sacct_text.records(lines, UTC, report))
    assert not report.faults
    for record in records:
        record.seen_at = record.seen_at or record.submit
    sync.keep(records, lock.writing, Tally())
    changed_runs.catch_up()
