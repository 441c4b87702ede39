"""Finds the cards that went missing from a node which still reported."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from gpustats.accounting.health import spans
from gpustats.accounting.health.history import History
from gpustats.accounting.health.reasons import Illness, Reason, State
from gpustats.accounting.health.signs import LONGEST_ABSENCE_SECONDS, Sign, has_uuid
from gpustats.accounting.health.spans import Span

HANDOVER_SECONDS = 180  # for which the readings of a card and of its replacement may overlap


class Absence(NamedTuple):
    stay: Sign  # that ended
    until: float | None  # when the card came back or was replaced
    node_seen_until: float
    is_replaced: bool
    is_missing: bool  # the node reported without it

    def illness(self, history: History) -> Illness:
        message = "It is missing from its node, whose other cards still report."
        vanished = self.stay._replace(start=self.stay.end)
        illness = history.illness(vanished, Reason.MISSING, State.FAULTY, message, self.until)
        return illness._replace(end=self.node_seen_until) if illness.is_open else illness


def on_node(stays: list[Sign], next_stays: Mapping[Sign, Sign]) -> Iterator[Absence]:
    """Yields an absence for each of a node's stays that has ended, unless the card moved or the whole node was away.

    `stays` are by start, and `next_stays` gives the same card's next, on any node.
    """
    reporting = spans.joined(stay.span for stay in stays)
    outages = {Span(earlier.end, later.start) for earlier, later in pairwise(reporting)}
    node_seen_until = reporting[-1].end
    first_seen = {stay.place.card: stay.start for stay in reversed(stays)}
    taken: set[Sign] = set()  # a new card replaces only one
    for stay in sorted(stays, key=lambda stay: (stay.end, stay.place)):
        if stay.end == node_seen_until:
            return
        back = next_stays.get(stay)
        if back and Span(stay.end, back.start) in outages:
            continue  # nearly always, and it spares the search below
        if back and (back.place.cluster, back.place.node) != (stay.place.cluster, stay.place.node):
            continue
        until = back.start if back else math.inf
        successors = [other for other in stays if other not in taken and _replaces(other, stay, until, first_seen)]
        if successors:
            successor = min(successors, key=lambda other: (other.place.gpu != stay.place.gpu, other.start))
            taken.add(successor)
            until = successor.start
        is_missing = spans.seconds_within(reporting, stay.end, until) > LONGEST_ABSENCE_SECONDS
        yield Absence(stay, None if until == math.inf else until, node_seen_until, bool(successors), is_missing)


def _replaces(other: Sign, stay: Sign, until: float, first_seen: dict[str, float]) -> bool:
    """An index alone does not tell, since the cards after a lost one move down by one at the next boot."""
    if other.end <= stay.end or other.start >= until:
        return False
    is_new_to_node = first_seen[other.place.card] == other.start >= stay.end - HANDOVER_SECONDS
    # As when MIG is switched on, and the exporter no longer gives the card's UUID.
    may_be_same_card = other.place.gpu == stay.place.gpu and has_uuid(other.place.card) != has_uuid(stay.place.card)
    return is_new_to_node or may_be_same_card
