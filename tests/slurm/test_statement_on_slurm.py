"""A month's statement beside sacct's and sreport's figures, on a real Slurm.

sreport counts only whole hours that are over. So the jobs run for seconds, and their records in slurmdbd's database are
then given times in March 2025. Everything else in the records is Slurm's own.
"""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from tests.support.product import HOUR, installed
from tests.support.services import wait_until
from tests.support.slurm import CLUSTER, slurm

DAY = 24 * HOUR
MARCH, APRIL = (int(datetime(2025, month, 1, tzinfo=UTC).timestamp()) for month in (3, 4))
LAST_DAY = APRIL - DAY
MIG = "1g.10gb"
# Each job has an account of the same name. Its options, start and hours:
JOBS = {
    "whole": (["--nodelist=gpu01", "--gres=gpu:1"], LAST_DAY + 1234, 5),
    "straddling": (["--nodelist=gpu01", "--gres=gpu:1"], APRIL - 2 * HOUR, 7),
    "suspended": (["--nodelist=gpu01", "--gres=gpu:1"], LAST_DAY, 10),
    "shards": (["--nodelist=gpu01", "--gres=shard:1"], LAST_DAY, 8),
    "mig": (["--nodelist=gpu02", f"--gres=gpu:{MIG}:2"], LAST_DAY, 7),
}
SUSPENDED_HOURS = 4
SACCT = ["sacct", "--allusers", "--allocations", "--parsable2", "--starttime=2025-03-01", "--endtime=2025-04-01"]
FIELDS = "JobID,JobIDRaw,Cluster,User,Account,Partition,State,Submit,Start,End,ElapsedRaw,Suspended,NodeList,AllocTRES"


def run_jobs(cluster):
    cluster.run("sacctmgr", "-i", "add", "account", ",".join(JOBS))
    cluster.run("sacctmgr", "-i", "add", "user", "daemon", f"account={','.join(JOBS)}")
    wait_until(lambda: "Account=mig" in cluster.run("scontrol", "show", "assoc_mgr"), "slurmctld knows the accounts")
    ids = {name: cluster.submit(f"--account={name}", *options) for name, (options, _, _) in JOBS.items()}
    cluster.wait_running(*ids.values())
    cluster.run("scontrol", "suspend", ids["suspended"])
    cluster.run("scontrol", "resume", ids["suspended"])
    cluster.cancel_all()
    ended = f"select count(*) from {CLUSTER}_job_table where time_end > 0"
    wait_until(lambda: int(cluster.sql(ended)) == len(JOBS), "slurmdbd has every job's end")
    return ids


def move_to_march(cluster, ids):
    for name, (_, start, hours) in JOBS.items():
        times = f"time_submit={start}, time_eligible={start}, time_start={start}, time_end={start + hours * HOUR}"
        suspended = SUSPENDED_HOURS * HOUR if name == "suspended" else 0
        cluster.sql(f"update {CLUSTER}_job_table set {times}, time_suspended={suspended} where id_job={ids[name]}")
    paused_at = LAST_DAY + HOUR
    cluster.sql(
        f"update {CLUSTER}_suspend_table set time_start={paused_at}, time_end={paused_at + SUSPENDED_HOURS * HOUR}"
    )
    cluster.sql(f"update {CLUSTER}_event_table set time_start={MARCH}")  # sreport skips a cluster that is younger
    cluster.run("sacctmgr", "-i", "rollup", "2025-03-31", "2025-04-02")


def sreport_hours(cluster, tres):
    command = ["sreport", "-nP", "-t", "seconds", f"--tres={tres}", "cluster", "AccountUtilizationByUser"]
    text = cluster.run(*command, "start=2025-03-01", "end=2025-04-01", "format=Account,Login,Used")
    rows = [line.split("|") for line in text.splitlines()]
    return {account: Decimal(seconds) / HOUR for account, user, seconds in rows if user and int(seconds)}


def sacct_hours(cluster):
    """Each account's elapsed hours within March, times its `gres/gpu`."""
    text = cluster.run(*SACCT, "--noheader", "--truncate", "--format=Account,ElapsedRaw,AllocTRES")
    hours = {}
    for account, seconds, tres in (line.split("|") for line in text.splitlines()):
        if gpus := re.search(r"gres/gpu=(\d+)", tres):
            hours[account] = Decimal(seconds) * int(gpus[1]) / HOUR
    return hours


def billed_hours(cluster):
    with installed(GPUSTATS_GRES_FRACTIONS="shard=1/2") as product:
        Path(product.folder, "march.txt").write_text(cluster.run(*SACCT, f"--format={FIELDS}"))
        product.run("import-jobs", "march.txt", "--timezone", "UTC")
        product.run("price", "set", "2", "--from", "2025-01-01")
        product.run("statement", "close", "2025-03")
        statement = json.loads(product.run("statement", "show", "2025-03", "--json"))
    assert statement["total"] == "38.00"  # 19 hours
    return {each["account"]: sum(Decimal(line["gpuHours"]) for line in each["lines"]) for each in statement["accounts"]}


def test_a_statement_differs_from_slurms_reports_only_as_the_guide_says():
    with slurm(gpu02_type=MIG) as cluster:
        move_to_march(cluster, run_jobs(cluster))
        plain = {"whole": 5, "straddling": 2}
        assert billed_hours(cluster) == plain | {"suspended": 6, "mig": 2, "shards": 4}
        assert sacct_hours(cluster) == plain | {"suspended": 6, "mig": 14}
        assert sreport_hours(cluster, "gres/gpu") == plain | {"suspended": 10, "mig": 14}
        assert sreport_hours(cluster, "gres/shard") == {"shards": 8}
        # sreport did see the suspension, but takes it off processors alone.
        assert sreport_hours(cluster, "cpu")["suspended"] == 6
