"""Refuses records that no Slurm can have written, before they reach a bill or an index."""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from jobs import gres, values

if TYPE_CHECKING:
    from jobs.models import Run
    from jobs.record import Record

FIRST_SLURM_RELEASE = int(datetime(2002, 1, 1, tzinfo=UTC).timestamp())
# A file read in the wrong time zone is up to 26 hours off. The rest is for this host's clock.
MAX_SECONDS_AHEAD = 2 * 86_400
MAX_DURATION_SECONDS = 20 * 365 * 86_400
MAX_GPUS = 1_000_000
# Slurm's accounting keeps 255 bytes of a name. A waiting job may list several partitions.
MAX_NAME_CHARACTERS = {"cluster": 255, "user": 255, "account": 255, "qos": 255, "state": 255, "partition": 600}
MAX_GRES_TYPE_CHARACTERS = 255
GPU_COUNT = re.compile(r"(?:^|,)\s*gres/(?:gpu|shard|mps)(?::[^=,]*)?=([^,]*)", re.I)


def check_duration(name: str, seconds: int | None) -> None:
    if seconds and seconds > MAX_DURATION_SECONDS:
        raise ValueError(f"its {name} time of {seconds} s is impossible")


def check(record: "Record | Run") -> None:
    """Raises ValueError, with the cause, if a name, a time or the count of GPUs is impossible."""
    for field, limit in MAX_NAME_CHARACTERS.items():
        if (length := len(getattr(record, field))) > limit:
            raise ValueError(f"its {field} has {length} characters, and the limit is {limit}")

    latest = time.time() + MAX_SECONDS_AHEAD
    times = {"submit": record.submit, "start": record.start, "end": record.end, "last known": record.seen_at}
    for name, seconds in times.items():
        if seconds and seconds > latest:
            raise ValueError(f"its {name} time, {_day(seconds)}, is in the future by this host's clock")
        if seconds and seconds < FIRST_SLURM_RELEASE:
            raise ValueError(f"its {name} time, {_day(seconds)}, is before Slurm existed")

    _check_gpus(record.alloc_tres if record.start else record.req_tres, record.gres_detail)


@lru_cache(maxsize=4096)
def _check_gpus(tres: str, detail: str) -> None:
    for written in GPU_COUNT.findall(tres):
        count = values.size(written.strip())
        if count is None or count > MAX_GPUS:
            raise ValueError(f"its count of GPUs, {written[:40]!r}, is not a number from 0 to {MAX_GPUS:,}")
    for kind, count in gres.gpus(tres, detail).items():
        if not 0 <= count <= MAX_GPUS:
            raise ValueError(f"its count of GPUs is not a number from 0 to {MAX_GPUS:,}")
        if len(kind) > MAX_GRES_TYPE_CHARACTERS:
            raise ValueError(f"its GRES type has {len(kind)} characters, and the limit is {MAX_GRES_TYPE_CHARACTERS}")


def _day(seconds: int) -> str:
    if seconds >= 2**37:  # thousands of years ahead, where a date says nothing
        return f"{seconds} s"
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))
