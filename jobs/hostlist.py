"""Slurm's host lists, such as gpu[01-04,07]."""

import re
from functools import lru_cache

LONGEST = 100_000


@lru_cache(maxsize=4096)
def _expand(text: str) -> tuple[str, ...]:
    if "[" not in text:
        return tuple(filter(None, text.split(",")))
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    if sum(int(high) - int(low) for low, high in re.findall(r"(\d+)-(\d+)(?=[,\]])", text)) > LONGEST:
        raise ValueError(f"{text[:40]!r} names too many hosts")
    try:
        return tuple(NodeSet(text, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise ValueError(f"{text[:40]!r} is not a host list") from None


def expand(text: str) -> list[str]:
    """Short names. Raises ValueError for what is no host list."""
    return [name if name.replace(".", "").isdigit() else name.partition(".")[0] for name in _expand(text)]
