"""Closing a month of 2,000 jobs, and one of 200,000."""

from benchmarks.history import add_jobs
from benchmarks.timing import command, compare, record, seconds
from tests.support.product import Product, installed

MARCH = 1_740_787_200  # 2025-03-01
REPLIES = {"statement": "/api/v1/statements/2025-03", "first page of jobs": "/api/v1/statements/2025-03/jobs"}


def run() -> None:
    small, large = measure(2000), measure(200_000)
    for name, took in large.items():
        compare(f"{name}, 200,000 jobs over 2,000", took, small[name], 2)


def measure(jobs: int) -> dict[str, float]:
    with installed(engine="postgres") as product:
        add_jobs(product.env["SLURM_JOB_METRICS_DATABASE_URL"], jobs, MARCH, days=31)
        product.run("price", "set", "2.50", "--from", "2025-01-01")
        with product.serving():
            for attempt in ("first", "next"):
                record(
                    f"{attempt} preview of {jobs:,} jobs, seconds", seconds(lambda: product.get(REPLIES["statement"]))
                )
            _close(product, "2025-03", f"closing {jobs:,} jobs", most_seconds=60)
            reply_times = {name: seconds(lambda path=path: product.get(path), 21) for name, path in REPLIES.items()}
            product.run("price", "set", "2", "--from", "2025-01-01", "--retroactive")
            _close(product, "2025-04", f"correcting {jobs:,} jobs")
            assert product.get("/api/v1/statements/2025-04")["total"].startswith("-")
        return reply_times


def _close(product: Product, month: str, name: str, most_seconds: float | None = None) -> None:
    took, peak = command(product, "statement", "close", month)
    record(f"{name}, seconds", took, most_seconds)
    record(f"{name}, peak MiB", peak, 500)
