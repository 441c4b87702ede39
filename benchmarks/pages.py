"""Every page and route, as each role, with ten times the history. The jobs come at the same rate."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.history import DAY, GRANT, UPKEEP, add_jobs
from benchmarks.sessions import headers_of, open_page
from benchmarks.timing import record, seconds
from tests.support.product import installed
from tests.support.services import sql

JOBS_A_DAY = 300
SHORT_DAYS = 70  # so that both have all of this month and the last
FOR_EVERYONE = (
    "/home", "/jobs", "/jobs?finding=any", "/jobs?search=train", "/jobs?fold=true", "/job/1500", "/usage",
    "/usage?by=job&range=7d", "/usage?by=month", "/waits", "/nodes", "/tokens", "/api/v1/jobs", "/api/v1/jobs/{job}",
    "/api/v1/usage?from=30d", "/api/v1/waits?from=30d", "/api/v1/running", "/api/v1/budgets",
)  # fmt: skip
FOR_LEADERS = ("/accounts", "/accounts/account7", "/statements/{month}", "/statements/{month}/jobs", "/prices")
FOR_ADMINS = (
    "/", "/health", "/planning", "/status", "/billing-log", "/mail/preview", "/metrics", "/api/gpu",
    "/api/gpu?job_id=1500", "/api/v1/capacity", "/api/v1/gpus",
)  # fmt: skip
PATHS = {
    "user7": FOR_EVERYONE,
    "leader": FOR_EVERYONE + FOR_LEADERS,
    "admin": FOR_EVERYONE + FOR_LEADERS + FOR_ADMINS,
}


def run() -> None:
    short, long = measure(SHORT_DAYS), measure(10 * SHORT_DAYS)
    worst_first = sorted(long, key=lambda name: long[name] / short[name], reverse=True)
    for place, name in enumerate(worst_first):
        if place < 5 or long[name] > 3 * short[name]:
            record(name, long[name] / short[name], 3, f"{long[name] * 1000:.0f} ms against {short[name] * 1000:.0f} ms")
    slowest = max(long, key=long.__getitem__)
    record(f"the slowest of all {len(long)}, seconds", long[slowest], detail=slowest)


@contextmanager
def site(days: int) -> Iterator:
    with installed(engine="postgres") as product:
        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        add_jobs(database, JOBS_A_DAY * days, int(time.time()) // DAY * DAY - days * DAY, days)
        tree = "".join(f"hpc|account{number}||root\n" for number in range(60))
        Path(product.folder, "tree").write_text(f"Cluster|Account|User|ParentName\n{tree}")
        product.run("import-accounts", "tree")
        product.run("price", "set", "2", "--from", "2020-01-01")
        product.run("shell", "--command", f"{UPKEEP}; {GRANT}")
        sql(database, "VACUUM ANALYZE")
        with product.serving():
            yield product


def measure(days: int) -> dict[str, float]:
    times = {}
    with site(days) as product:
        own_job = product.get("/api/v1/jobs?user=user7&limit=1")["results"][0]
        month = time.strftime("%Y-%m", time.gmtime())
        for name, paths in PATHS.items():
            headers = headers_of(product, name)
            for path in paths:
                filled = path.replace("1500", own_job["jobId"]).format(job=own_job["id"], month=month)
                times[f"{path} as {name}"] = seconds(lambda: open_page(product, headers, filled), 5)  # noqa: B023
    return times
