"""The page of a long job, and of a wide one, beside that of a one-hour job."""

from functools import partial
from pathlib import Path

from benchmarks.sessions import headers_of, open_page
from benchmarks.timing import compare, in_turn
from tests.support.product import installed

JOBS = {"1": (1, 1), "2": (1, 30 * 24), "3": (128, 3 * 24)}  # nodes of 8 GPUs, and hours
FILL = f"from benchmarks.repeated_hours import add_jobs; add_jobs({JOBS})"


def run() -> None:
    with installed(engine="postgres") as product:
        product.run("price", "set", "2", "--from", "2020-01-01")
        product.run("shell", "--command", FILL, PYTHONPATH=str(Path(__file__).parents[1]))
        admin = headers_of(product, "admin")
        with product.serving():
            short, long, wide = (partial(open_page, product, admin, f"/jobs/{product.job(job)['id']}") for job in JOBS)
            compare("8 GPUs for 30 days", *in_turn(long, short, 3), 10)
            compare("1,024 GPUs for 3 days", *in_turn(wide, short, 3), 10)
