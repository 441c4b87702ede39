"""Slurm's host lists, such as gpu[01-04,07]."""

import math
import re

MAX_HOSTS = 20_000
MAX_LIST_CHARACTERS = 200_000
MAX_HOST_CHARACTERS = 255
# Narrower than ClusterShell's own syntax, which has operators, groups and wildcards.
HOST_LIST = re.compile(r"(?:[\w.,-]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\])*", re.A)
PATTERN = re.compile(r"(?:[^,\[]|\[.*?\])+")  # what lies between the commas outside brackets
BRACKETS = re.compile(r"\[(.*?)\]")
# Only short lists are remembered, since thousands of long ones would fill memory.
MAX_CACHED_LISTS = 4096
MAX_CACHED_HOSTS = 128
_recent: dict[str, tuple[str, ...]] = {}


def expand(text: str) -> list[str]:
    """Returns the hosts' short names. Raises ValueError for what is no host list."""
    return list(_short_names(text))


def check(text: str) -> None:
    """Raises ValueError for what is no host list."""
    _short_names(text)


def _short_names(text: str) -> tuple[str, ...]:
    names = _recent.get(text)
    if names is None:
        names = tuple(map(_short_name, _full_names(text)))
        if len(_recent) >= MAX_CACHED_LISTS:
            _recent.clear()
        if len(names) <= MAX_CACHED_HOSTS:
            _recent[text] = names
    return names


def _short_name(name: str) -> str:
    is_address = name.replace(".", "").isdigit()
    return name if is_address else name.partition(".")[0]


def _full_names(text: str) -> list[str]:
    if len(text) > MAX_LIST_CHARACTERS:
        raise ValueError(f"its host list has {len(text):,} characters, and the limit is {MAX_LIST_CHARACTERS:,}")
    if not HOST_LIST.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a host list")
    patterns = PATTERN.findall(text)
    for pattern in patterns:
        if len(BRACKETS.sub("0", pattern)) > MAX_HOST_CHARACTERS:
            raise ValueError(f"the host {pattern[:40]!r} is longer than the limit of {MAX_HOST_CHARACTERS} characters")
    if sum(map(_count_hosts, patterns)) > MAX_HOSTS:
        raise ValueError(f"{text[:40]!r} names too many hosts; the limit is {MAX_HOSTS:,}")

    # One pattern at a time: ClusterShell takes minutes to fold thousands of them together.
    names = []
    for pattern in patterns:
        names += _hosts(pattern)
    return list(dict.fromkeys(names))


def _count_hosts(pattern: str) -> int:
    """Returns 6 for rack[1-2]gpu[1-2,7], without expanding it."""
    return math.prod(map(_count_numbers, BRACKETS.findall(pattern)))


def _count_numbers(ranges: str) -> int:
    count = 0
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        count += abs(int(last or first) - int(first)) + 1
    return count


def _hosts(pattern: str) -> list[str]:
    if "[" not in pattern:
        return [pattern]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # slow to import

    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise ValueError(f"{pattern[:40]!r} is not a host list") from None
