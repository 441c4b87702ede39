"""Slurm's ways of writing lengths of time, sizes and states. What is none of these raises ValueError."""

import re
from functools import lru_cache

UNSET_NUMBERS = (0xFFFFFFFE, 0xFFFFFFFF)  # Slurm's NO_VAL and INFINITE
TOO_LARGE_NUMBER = 2**62  # for a 64-bit column, with room to add
NOTHING = frozenset({"", "unknown", "none", "n/a", "na", "nan", "null", "(null)", "invalid", "-"})
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
PLAIN_SECONDS = re.compile(r"\d{1,12}([.,]0+)?")
DURATION = re.compile(
    r"(?:(?P<days>\d{1,7})-)?(?:(?P<hours>\d{1,9}):)?(?P<minutes>\d{1,2}):(?P<seconds>\d{1,2}(?:[.,]\d+)?)"
)
SIZE = re.compile(r"(?P<number>\d{1,19}(?:\.\d+)?)(?P<suffix>[KMGTPkmgtp]?)")
SUFFIX_SCALES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}
STATE = re.compile(r"(?P<words>[A-Z_ ]*?)\+?(?: BY\b.*)?")
GROUPED_DIGITS = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}(?:(?P=mark)\d{3}){0,2})(?:[.,]00?)?")
STATE_CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED",
    "NF": "NODE_FAIL", "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING", "RQ": "REQUEUED",
    "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "TO": "TIMEOUT",
}  # fmt: skip


def text(value: str) -> str:
    """Returns the value with what no database can store replaced."""
    if value.isprintable():  # much quicker than the search
        return value
    return UNSTORABLE.sub("\ufffd", value)


def ungrouped(number: str) -> str:
    """Returns the whole part of a number that matches GROUPED_DIGITS, without its thousands marks."""
    grouped = GROUPED_DIGITS.fullmatch(number)
    assert grouped is not None
    return grouped["whole"].replace(grouped["mark"], "")


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    """Returns seconds, from plain seconds or [days-][hours:]minutes:seconds."""
    if value.lower() in NOTHING:
        return None
    if GROUPED_DIGITS.fullmatch(value):
        # 7.000 is 7 seconds in one country and 7,000 in another.
        return None if re.fullmatch(r"\d+\.000", value) else float(ungrouped(value))
    if PLAIN_SECONDS.fullmatch(value):
        return float(value.replace(",", "."))
    parts = DURATION.fullmatch(value)
    if not parts:
        raise ValueError(f"{value[:40]!r} is not a length of time such as 1-02:03:04")
    hours = int(parts["days"] or 0) * 24 + int(parts["hours"] or 0)
    minutes = hours * 60 + int(parts["minutes"])
    return minutes * 60 + float(parts["seconds"].replace(",", "."))


def size(value: str, unit: str = "") -> int | None:
    """Returns a count that has a binary suffix, or is in `unit` if it has none. None for anything else."""
    if not value or not (parts := SIZE.fullmatch(value)):
        return None
    suffix = parts["suffix"] or unit
    count = int(float(parts["number"]) * SUFFIX_SCALES[suffix.upper()])
    return count if count < TOO_LARGE_NUMBER else None


@lru_cache(maxsize=4096)
def tres(value: str, memory_unit: str = "M") -> dict[str, int]:
    """Returns the counts in a TRES string, with memory in bytes. The result is shared: leave it as it is."""
    counts = {}
    for item in value.split(","):
        name, _, written = item.strip().lower().partition("=")
        unit = memory_unit if name == "mem" else ""
        counts[name] = size(written, unit)
    return {name: count for name, count in counts.items() if count and name != "energy"}


@lru_cache(maxsize=256)
def state(value: str) -> str:
    """Returns the state's full name: CANCELLED for "CA" and for "CANCELLED by 1000"."""
    parts = STATE.fullmatch(value.strip().upper())
    if not parts:
        raise ValueError(f"{value[:40]!r} is not a job state")
    name = parts["words"].replace(" ", "_")
    return STATE_CODES.get(name, name)
