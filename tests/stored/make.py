"""Saves this version's database, and what the API says of it, for later versions to open.

Run `python -m tests.stored.make` before a release. A released version's folder never changes.
"""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.support.clock import Clock
from tests.support.cluster import Device, Run, cut, publish
from tests.support.product import HOUR, installed, iso
from tests.support.services import SHARED, prometheus, sql, write

T = 1_772_323_200  # 2026-03-01
DATABASE = "SLURM_JOB_METRICS_DATABASE_URL"
RANGE = "from=2026-02-27&to=2026-03-01"
SNAPSHOT = f"""INSERT INTO job_gpu_metrics
VALUES ('7', 64.25, 99, 0, 31.5, 40, 2, 12, '{iso(T - 30 * HOUR)}', '{iso(T - 29 * HOUR)}', true)"""
SACCT = f"""JobID|JobIDRaw|Cluster|User|Account|Partition|QOS|State|Submit|Start|End|NodeList|AllocTRES|JobName
1|1|hpc|ana|physics|gpu|normal|COMPLETED|{T - HOUR}|{T - HOUR}|{T + HOUR}|a|cpu=8,gres/gpu=2|train
2_1|2|hpc|ben|biology|gpu|normal|REQUEUED|{T - HOUR}|{T - HOUR}|{T - 1800}|b|cpu=4,gres/gpu=1|fold é
2_1|2|hpc|ben|biology|gpu|normal|TIMEOUT|{T - 1700}|{T}|{T + HOUR}|b|cpu=4,gres/gpu=1|fold é
4|4|hpc|ana|physics|gpu|normal|FAILED|{T}|{T}|{T + 600}|x|cpu=1,gres/gpu=4|unmeasured
5|5|hpc|ana|physics|cpu|normal|COMPLETED|{T}|{T}|{T + 600}|c|cpu=64|no GPUs
"""
ACCOUNTS = """Cluster|Account|User|ParentName
hpc|science||root
hpc|physics||science
hpc|biology||science
"""
BILLING = (
    "adjust --account physics --amount -1.25 --reason outage",
    "statement close 2026-02 --force",
    "adjust --job 4 --reason fault",
    "budget set physics --gpu-hours 100 --from 2026-01-01 --to 2026-12-31",
)


def samples():
    pair, single, mig = [Device("a", 0), Device("a", 1)], [Device("b", 0)], [Device("m", 0, mig=("3g.40gb", 1))]
    runs = [
        Run("1", pair, T - HOUR, T + HOUR, lambda gpu, t: [90, 0][gpu]),
        Run("2", single, T - HOUR, T - 1800, 60),
        Run("0", single, T - 1800, T, 0),
        Run("2", single, T, T + HOUR, lambda gpu, t: 60 * (t < 600)),
    ]
    return publish(runs) + cut(publish([Run("3", mig, T, T + HOUR, 40)]), T + 600, T + 1200)


def execute(product, script):
    if url := product.env.get(DATABASE):
        sql(url, script)
        return
    with closing(sqlite3.connect(Path(product.folder, "gpustats.sqlite3"))) as database:
        database.executescript(script)


def dump(product):
    if url := product.env.get(DATABASE):
        command = ["pg_dump", "--no-owner", "--no-privileges", "--no-comments", "--encoding=UTF8", "--inserts", url]
        text = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
        # Settings and psql commands differ from one PostgreSQL to the next.
        return re.sub(r"(?m)^(--.*|SET (?!client_encoding).*|\\(un)?restrict .*|)\n", "", text)
    with closing(sqlite3.connect(Path(product.folder, "gpustats.sqlite3"))) as database:
        return "\n".join(database.iterdump()) + "\n"


def fill(product):
    Clock(product, T + 26 * HOUR)
    execute(product, SNAPSHOT)
    product.run("migrate")
    product.run("price", "set", "2.50", "--from", "2026-01-01")
    Path(product.folder, "sacct").write_text(SACCT, encoding="utf-8")
    product.run("import-jobs", "sacct")
    product.backfill(T - HOUR, T + 2 * HOUR)
    product.run("capture")
    Path(product.folder, "accounts").write_text(ACCOUNTS, encoding="utf-8")
    product.run("import-accounts", "accounts")
    for command in BILLING:
        product.run(*command.split())


def replies(product):
    paths = ["/api/v1/jobs", f"/api/gpu?{RANGE}", "/api/v1/capacity?from=2026-02-28T23:00:00Z&to=2026-03-01T01:00:00Z"]
    paths += [f"/api/v1/usage?by={key}&{RANGE}" for key in ("account", "day", "node", "department")]
    paths += ["/api/v1/statements/2026-02", "/api/v1/statements/2026-02/jobs", f"/api/v1/waits?by=model&{RANGE}"]
    with product.serving(PROMETHEUS_URL=""):
        paths += [f"/api/v1/jobs/{job['id']}" for job in product.jobs()]
        paths += [f"/api/v1/jobs/{product.job(job_id)['id']}/timeline" for job_id in "23"]
        return {path: product.get(path) for path in paths}


def main():
    folder = Path(__file__).with_name(version("slurm-gpustats"))
    folder.mkdir(exist_ok=True)
    with SHARED, prometheus() as url:
        write(url, samples())
        for engine in ("sqlite", "postgres"):
            with installed(url, engine) as product:
                fill(product)
                (folder / f"{engine}.sql").write_text(dump(product), encoding="utf-8")
                lines = [f"{json.dumps(path)}: {json.dumps(reply)}" for path, reply in replies(product).items()]
                text = f'{{"token": "{product.token}", "replies": {{\n' + ",\n".join(lines) + "\n}}\n"
                (folder / f"{engine}.json").write_text(text)
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
