"""Which cards a node had when, from the sets of cards that it has shown."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from gpustats.accounting.window import NodeWindow

SAME_TIME_SECONDS = 300  # a node's cards do not all show in the same scrape


class Layout(NamedTuple):
    """A set of cards, and the first and last time at which a node showed it."""

    first: float
    last: float
    cards: dict[str, int]  # by model


def shown(node: NodeWindow) -> list[Layout]:
    """Returns a window's layout, or several if cards were added or swapped within it."""
    gpu_by_name = {device.name: device.gpu for device in node.devices}
    arrivals: dict[tuple[str, str], float] = {}  # by GPU index and model
    for measurement in node.measurements:
        for name, start, _ in measurement.stretches():
            card = gpu_by_name[name], measurement.model
            arrivals[card] = min(arrivals.get(card, start), start)

    changes: list[float] = []
    for moment in sorted(arrivals.values()):
        if not changes or moment > changes[-1] + SAME_TIME_SECONDS:
            changes.append(moment)
    end = max(measurement.last for measurement in node.measurements)
    layouts = []
    for first, last in pairwise([*changes, end]):
        arrived = [card for card in sorted(arrivals, key=arrivals.__getitem__) if arrivals[card] < last]
        model_by_gpu = dict(arrived)  # the latest card in each position
        layouts.append(Layout(first, last, dict(Counter(model_by_gpu.values()))))
    return layouts


def merged(layouts: Iterable[Layout]) -> list[Layout]:
    """Returns each set of cards once, oldest first."""
    by_cards: dict[frozenset[tuple[str, int]], Layout] = {}
    for layout in sorted(layouts, key=lambda layout: layout.first):
        key = frozenset(layout.cards.items())
        earliest = by_cards.get(key, layout)
        by_cards[key] = earliest._replace(last=max(earliest.last, layout.last))
    return list(by_cards.values())


def installed(layouts: list[Layout], until: float) -> Iterator[Layout]:
    """Yields the cards that the node had, stretch by stretch. Takes what `merged` gives."""
    moments = {moment for layout in layouts for moment in (layout.first, layout.last) if moment < until}
    for start, end in pairwise([*sorted(moments), until]):
        begun = [layout for layout in layouts if layout.first <= start]
        still_to_show = [layout for layout in begun if layout.last > start]
        current = still_to_show[-1] if still_to_show else max(begun, key=lambda layout: layout.last)
        # A card that falls off the bus is unmeasured capacity, not less capacity.
        fuller = [layout for layout in begun if Counter(layout.cards) >= Counter(current.cards)]
        yield Layout(start, end, max(fuller, key=lambda layout: sum(layout.cards.values())).cards)
