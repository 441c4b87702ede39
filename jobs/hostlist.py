"""Slurm's host lists, such as gpu[01-04,07]."""

import math
import re

MAX_HOSTS = 20_000
MAX_LIST_CHARACTERS = 200_000
MAX_HOST_CHARACTERS = 255
# Narrower than ClusterShell's own syntax, which has operators, groups and wildcards.
LIST = re.compile(r"(?:[\w.,-]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\])*", re.A)
# Only short lists are remembered, since thousands of long ones would fill memory.
MAX_CACHED_LISTS, MAX_CACHED_HOSTS = 4096, 128
_recent: dict[str, tuple[str, ...]] = {}


def _count(pattern: str) -> int:
    groups = ([part.split("-") for part in group.split(",")] for group in re.findall(r"\[(.*?)\]", pattern))
    return math.prod(sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in group) for group in groups)


def _expand(text: str) -> tuple[str, ...]:
    if len(text) > MAX_LIST_CHARACTERS:
        raise ValueError(f"its host list has {len(text):,} characters, and the limit is {MAX_LIST_CHARACTERS:,}")
    if not LIST.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a host list")
    patterns = re.findall(r"(?:[^,\[]|\[.*?\])+", text)
    for pattern in patterns:
        if len(re.sub(r"\[.*?\]", "0", pattern)) > MAX_HOST_CHARACTERS:
            raise ValueError(f"the host {pattern[:40]!r} is longer than the limit of {MAX_HOST_CHARACTERS} characters")
    if sum(map(_count, patterns)) > MAX_HOSTS:
        raise ValueError(f"{text[:40]!r} names too many hosts; the limit is {MAX_HOSTS:,}")
    # One pattern at a time: ClusterShell takes minutes to fold thousands of them together.
    return tuple(dict.fromkeys(name for pattern in patterns for name in _hosts(pattern)))


def _hosts(pattern: str) -> list[str]:
    if "[" not in pattern:
        return [pattern]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise ValueError(f"{pattern[:40]!r} is not a host list") from None


def expand(text: str) -> list[str]:
    """Short names. Raises ValueError for what is no host list."""
    names = _recent.get(text)
    if names is None:
        names = _expand(text)
        if len(_recent) >= MAX_CACHED_LISTS:
            _recent.clear()
        if len(names) <= MAX_CACHED_HOSTS:
            _recent[text] = names
    return [name if name.replace(".", "").isdigit() else name.partition(".")[0] for name in names]
