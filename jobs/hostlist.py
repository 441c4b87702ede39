"""Slurm's host lists, such as gpu[01-04,07]."""

import math
import re
from functools import lru_cache

LONGEST = 100_000
# Narrower than ClusterShell's own syntax, which has operators, groups and wildcards.
LIST = re.compile(r"(?:[\w.,-]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\])*", re.A)


def _count(pattern: str) -> int:
    groups = ([part.split("-") for part in group.split(",")] for group in re.findall(r"\[(.*?)\]", pattern))
    return math.prod(sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in group) for group in groups)


@lru_cache(maxsize=4096)
def _expand(text: str) -> tuple[str, ...]:
    if not LIST.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a host list")
    if "[" not in text:
        return tuple(dict.fromkeys(filter(None, text.split(","))))
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    if sum(map(_count, re.findall(r"(?:[^,\[]|\[.*?\])+", text))) > LONGEST:
        raise ValueError(f"{text[:40]!r} names too many hosts")
    try:
        return tuple(NodeSet(text, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise ValueError(f"{text[:40]!r} is not a host list") from None


def expand(text: str) -> list[str]:
    """Short names. Raises ValueError for what is no host list."""
    return [name if name.replace(".", "").isdigit() else name.partition(".")[0] for name in _expand(text)]
