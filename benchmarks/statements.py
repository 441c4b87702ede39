"""Closing a month of 2,000 jobs, and one of 200,000."""

import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.history import add_jobs
from benchmarks.sessions import headers_of, open_page
from benchmarks.timing import command, compare, in_turn, record, seconds
from tests.support.product import Product, installed

MARCH = 1_740_787_200  # 2025-03-01
PREVIEW = "/api/v1/statements/2025-03"
PATHS = {
    "statement's reply": PREVIEW,
    "reply of jobs": "/api/v1/statements/2025-03/jobs",
    "statement's page": "/statements/2025-03",
    "page of jobs": "/statements/2025-03/jobs",
}


def run() -> None:
    with closed_month(2000) as open_small, closed_month(200_000) as open_large:
        for name, path in PATHS.items():
            times = in_turn(partial(open_large, path), partial(open_small, path), 9)
            compare(f"{name}, 200,000 jobs over 2,000", *times, 2)


@contextmanager
def closed_month(jobs: int) -> Iterator[Callable[[str], None]]:
    """Closes a month, and yields a function that opens a path. Afterwards it corrects every job."""
    with installed(engine="postgres") as product:
        add_jobs(product.env["SLURM_JOB_METRICS_DATABASE_URL"], jobs, MARCH, days=31)
        product.run("price", "set", "2.50", "--from", "2025-01-01")
        admin = headers_of(product, "admin")
        with product.serving():
            for attempt in ("first", "next"):
                record(f"{attempt} preview of {jobs:,} jobs, seconds", seconds(lambda: product.get(PREVIEW)))
            _close(product, "2025-03", f"closing {jobs:,} jobs", most_seconds=60)
            yield partial(open_page, product, admin)
            product.run("price", "set", "2", "--from", "2025-01-01", "--retroactive")
            _close(product, "2025-04", f"correcting {jobs:,} jobs")
            assert product.get("/api/v1/statements/2025-04")["total"].startswith("-")


def _close(product: Product, month: str, name: str, most_seconds: float | None = None) -> None:
    processor_before = _processor_seconds()
    took, peak = command(product, "statement", "close", month)
    record(f"{name}, seconds", took, most_seconds)
    record(f"{name}, processor seconds", _processor_seconds() - processor_before)
    record(f"{name}, peak MiB", peak, 500)


def _processor_seconds() -> float:
    """Returns the time of the commands that have ended, which leaves out PostgreSQL's."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
