"""A million rows of sacct output, a tenth of them GPU jobs, into SQLite."""

import time
from pathlib import Path

from benchmarks.timing import command, record
from tests.support.product import installed

ROWS = 1_000_000
HEADER = "JobID|JobIDRaw|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES"


def run() -> None:
    first = int(time.time()) - 30 * ROWS - 3600
    with installed() as product:
        path = Path(product.folder, "sacct.txt")
        with path.open("w") as file:
            print(HEADER, file=file)
            for job in range(1, ROWS + 1):
                start, tres = first + 30 * job, "cpu=8,mem=32G" if job % 10 else "cpu=8,mem=32G,gres/gpu=2"
                owner = f"user{job % 997}|account{job % 53}|main"
                print(
                    job, job, owner, "COMPLETED", start, start, start + 1800, f"n{job % 509}", tres, sep="|", file=file
                )
        took, peak = command(product, "import-jobs", str(path))
        record("import, seconds", took)
        record("import, peak MiB", peak, 500)
