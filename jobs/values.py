"""Slurm's ways of writing times, lengths of time, sizes and states. What is none of these raises ValueError."""

import re
from datetime import datetime, tzinfo
from functools import lru_cache

LATEST = 4_102_444_800  # the year 2100, short of Slurm's NO_VAL and INFINITE
NOTHING = frozenset({"", "unknown", "none", "n/a", "na", "nan", "null", "(null)", "invalid", "-"})
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
DURATION = re.compile(r"(?:(\d{1,7})-)?(?:(\d{1,9}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d+)?)")
SIZE = re.compile(r"(\d{1,19}(?:\.\d+)?)([KMGTP]?)", re.I)
YEAR_FIRST = re.compile(r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)[ T-]+(?P<h>\d\d?)(?P<rest>:.*)")
DAY_FIRST = re.compile(r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4}),? +(?P<h>\d\d?)(?P<rest>:.*)")
STATE_CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED",
    "NF": "NODE_FAIL", "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING", "RQ": "REQUEUED",
    "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "TO": "TIMEOUT",
}  # fmt: skip


def text(value: str) -> str:
    return UNSTORABLE.sub("\ufffd", value)


def moments(value: str, zone: tzinfo) -> list[tuple[int, int | None]]:
    """Epoch seconds, with the offset assumed if the text has none. The hour when clocks go back gives two."""
    if value.lower() in NOTHING or value == "0":
        return []
    if re.fullmatch(r"\d{9,10}([.,]\d+)?", value):
        seconds = int(re.split("[.,]", value)[0])
        return [(seconds, None)] if seconds < LATEST else []
    written = _written(value)
    if written.year < 1971 or written.year >= 2100:  # zero and NO_VAL, as dates
        return []
    if written.tzinfo:
        return [(int(written.timestamp()), None)]
    early, late = written.replace(tzinfo=zone), written.replace(tzinfo=zone, fold=1)
    both = [early] if early.utcoffset() == late.utcoffset() else [early, late]
    return [
        (int(one.timestamp()), int(offset.total_seconds())) for one in both if (offset := one.utcoffset()) is not None
    ]


def _written(value: str) -> datetime:
    try:
        if len(value) == 19 and value[10] == "T":
            return datetime.fromisoformat(value)
        if found := YEAR_FIRST.fullmatch(value.upper()) or DAY_FIRST.fullmatch(value):
            rest = re.sub(r" ?(UTC|GMT)$", "Z", found["rest"]).replace(" ", "")
            return datetime.fromisoformat(f"{found['y']}-{found['m']:0>2}-{found['d']:0>2}T{found['h']:0>2}{rest}")
    except ValueError:
        pass
    raise ValueError(f"{value[:40]!r} is not a time such as 2026-03-01T12:00:00 or epoch seconds")


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    """Seconds, from plain seconds or [days-][hours:]minutes:seconds."""
    if value.lower() in NOTHING:
        return None
    if re.fullmatch(r"\d{1,12}([.,]0+)?", value):
        return float(value.replace(",", "."))
    if not (found := DURATION.fullmatch(value)):
        raise ValueError(f"{value[:40]!r} is not a length of time such as 1-02:03:04")
    days, hours, minutes = (int(part or 0) for part in found.groups()[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + float(found[4].replace(",", "."))


def size(value: str, unit: str = "") -> int | None:
    """A count with a binary suffix, or in `unit` if it has none. None for anything else."""
    if not (found := SIZE.fullmatch(value)):
        return None
    count = int(float(found[1]) * 1024 ** " KMGTP".index((found[2] or unit or " ").upper()))
    return count if count < 2**62 else None


@lru_cache(maxsize=4096)
def tres(value: str, memory_unit: str = "M") -> dict[str, int]:
    """The counts in a TRES string, with memory in bytes. The result is shared: leave it as it is."""
    pairs = (item.strip().lower().partition("=") for item in value.split(","))
    counts = {name: size(count, memory_unit if name == "mem" else "") for name, _, count in pairs}
    return {name: count for name, count in counts.items() if count and name != "energy"}


@lru_cache(maxsize=256)
def state(value: str) -> str:
    if not (found := re.fullmatch(r"([A-Z_ ]*?)\+?(?: BY\b.*)?", value.strip().upper())):
        raise ValueError(f"{value[:40]!r} is not a job state")
    word = found[1].replace(" ", "_")
    return STATE_CODES.get(word, word)
