"""Slurm's ways of writing lengths of time, sizes and states. What is none of these raises ValueError."""

import re
from functools import lru_cache

UNSET_NUMBERS = (0xFFFFFFFE, 0xFFFFFFFF)  # Slurm's NO_VAL and INFINITE
NOTHING = frozenset({"", "unknown", "none", "n/a", "na", "nan", "null", "(null)", "invalid", "-"})
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
DURATION = re.compile(r"(?:(\d{1,7})-)?(?:(\d{1,9}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d+)?)")
SIZE = re.compile(r"(\d{1,19}(?:\.\d+)?)([KMGTP]?)", re.I)
GROUPED_DIGITS = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}(?:(?P=mark)\d{3}){0,2})(?:[.,]00?)?")
STATE_CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED",
    "NF": "NODE_FAIL", "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING", "RQ": "REQUEUED",
    "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "TO": "TIMEOUT",
}  # fmt: skip


def text(value: str) -> str:
    return UNSTORABLE.sub("\ufffd", value)


def ungrouped(number: str) -> str:
    """The whole part of a number that matches GROUPED_DIGITS, without its thousands marks."""
    grouped = GROUPED_DIGITS.fullmatch(number)
    assert grouped is not None
    return grouped["whole"].replace(grouped["mark"], "")


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    """Seconds, from plain seconds or [days-][hours:]minutes:seconds."""
    if value.lower() in NOTHING:
        return None
    if GROUPED_DIGITS.fullmatch(value):
        # 7.000 is 7 seconds in one country and 7,000 in another.
        return None if re.fullmatch(r"\d+\.000", value) else float(ungrouped(value))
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
