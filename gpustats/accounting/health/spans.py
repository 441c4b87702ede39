"""Arithmetic on stretches of time."""

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


def joined(spans: Iterable[Span], gap: float = 0) -> list[Span]:
    """Returns the spans in order, with those that are at most `gap` apart made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1].end + gap:
            result[-1] = Span(result[-1].start, max(result[-1].end, end))
        else:
            result.append(Span(start, end))
    return result


def without(spans: list[Span], holes: Iterable[Span]) -> list[Span]:
    for hole in holes:
        parts = []
        for start, end in spans:
            parts += [Span(start, min(end, hole.start)), Span(max(start, hole.end), end)]
        spans = [part for part in parts if part.start < part.end]
    return spans


def seconds_within(spans: Iterable[Span], start: float, end: float) -> float:
    return sum(max(min(span.end, end) - max(span.start, start), 0) for span in spans)


def first_lasting(spans: list[Span], after: float, seconds: float) -> float | None:
    """Returns when the first span that goes on for `seconds` past `after` began, or `after` if that is later."""
    for span in spans:
        start = max(span.start, after)
        if span.end - start >= seconds:
            return start
    return None


def adds_up_at(spans: list[Span], after: float, seconds: float) -> float | None:
    """Returns the moment at which the spans' time past `after` comes to `seconds`."""
    for span in spans:
        start = max(span.start, after)
        if span.end - start >= seconds:
            return start + seconds
        seconds -= max(span.end - start, 0)
    return None
