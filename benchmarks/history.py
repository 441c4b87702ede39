"""A year of history, with 100,000 jobs and with a million."""

import time
from functools import partial
from itertools import count
from pathlib import Path

import psycopg

from benchmarks.sessions import open_page
from benchmarks.timing import command, compare, in_turn, record, seconds
from tests.support.product import Product, installed, iso
from tests.support.services import sql

DAY = 86_400
END = int(time.time()) // DAY * DAY - DAY
YEAR = f"from={iso(END - 365 * DAY)}&to={iso(END)}"
AGGREGATE = """
SELECT avg(avg_utilization), avg(avg_memory_pct), sum(gpu_count), count(*), count(*) FILTER (WHERE avg_utilization < 30)
FROM job_gpu_metrics"""
UPKEEP = "from gpustats.ledger import upkeep; upkeep.catch_up()"
GRANT = "from gpustats.access.models import Grant; Grant.objects.create(user_name='leader', account='account7')"
LATE = END - 330 * DAY + 600
LATE_RECORD = f"""JobID|JobIDRaw|Cluster|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES
7|7|hpc|user7|account7|gpu|COMPLETED|{LATE}|{LATE}|{LATE + 600}|g7|gres/gpu=1
"""
DROP_ITS_DAY = f"""from gpustats.ledger import lock
with lock.writing():
    lock.note_spans([({LATE}, {LATE + 600})])"""  # as a sync with Slurm would


def run() -> None:
    small, large = measure(100_000), measure(1_000_000)
    for name, took in large.items():
        compare(f"{name}, a million jobs over 100,000", took, small[name], 2)


def add_jobs(database: str, jobs: int, start: int, days: int) -> None:
    variables = f"\\set jobs {jobs}\n\\set start {start}\n\\set hours {days * 24}\n"
    sql(database, variables + Path(__file__).with_suffix(".sql").read_text())


def measure(jobs: int) -> dict[str, float]:
    with installed(engine="postgres") as product:
        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        add_jobs(database, jobs, END - 365 * DAY, days=365)
        product.run("price", "set", "2", "--from", "2020-01-01")
        record(
            f"rolling up a year of {jobs:,} jobs, seconds", seconds(lambda: product.run("shell", "--command", UPKEEP))
        )
        sql(database, "VACUUM ANALYZE")
        with product.serving(), psycopg.connect(database, autocommit=True) as connection:
            assert product.get("/api/gpu")["data"]["totalJobs"] == jobs
            assert sum(row["jobs"] for row in product.get(f"/api/v1/usage?by=account&{YEAR}")["results"]) == jobs
            for name, path in (
                ("overview", "/api/gpu"),
                ("a year's usage by account", f"/api/v1/usage?by=account&{YEAR}"),
            ):
                times = in_turn(
                    lambda path=path: product.get(path), lambda: connection.execute(AGGREGATE).fetchall(), 3
                )
                compare(f"{name}, {jobs:,} jobs", *times, 1 if jobs == 1_000_000 else None)
            narrower_views(product, jobs)
            ids = count(1001, 997)
            return {
                "job lookup": seconds(lambda: product.get(f"/api/gpu?job_id={next(ids)}"), 51),
                "first list page": seconds(lambda: product.get("/api/v1/jobs"), 51),
            }


def narrower_views(product: Product, jobs: int) -> None:
    """Times a year by day, filtered and as other people, beside the admin's unfiltered one."""
    by_day = f"/api/v1/usage?by=day&{YEAR}"
    product.run("shell", "--command", GRANT)
    unfiltered = seconds(lambda: product.get(by_day), 9)
    for name, path, headers in (
        ("one cluster", f"{by_day}&cluster=hpc", None),
        ("one account", f"{by_day}&account=account7", None),
        ("a researcher", by_day, {"x-api-key": product.new_token("user7", "user")}),
        ("a leader", by_day, {"x-api-key": product.new_token("leader", "user")}),
    ):
        compare(
            f"a year for {name}, {jobs:,} jobs", seconds(partial(open_page, product, headers, path), 5), unfiltered, 5
        )
    product.run("price", "set", "3", "--from", "2099-01-01")
    compare(f"right after a future price, {jobs:,} jobs", seconds(lambda: product.get(by_day)), unfiltered, 5)
    Path(product.folder, "late.txt").write_text(LATE_RECORD)
    product.run("import-jobs", "late.txt")
    compare(f"right after importing a late record, {jobs:,} jobs", seconds(lambda: product.get(by_day)), unfiltered, 5)
    product.run("shell", "--command", DROP_ITS_DAY)
    compare(f"with its day not yet rolled up again, {jobs:,} jobs", seconds(lambda: product.get(by_day)), unfiltered, 5)
    if jobs <= 200_000:
        took, peak = command(product, "usage", "--by", "job", "--csv")
        record(f"usage by job as CSV, {jobs:,} jobs, peak MiB", peak, 200, f"{took:.0f} s")
