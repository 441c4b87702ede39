"""The facts that health is judged from."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import IntFlag, StrEnum, auto
from typing import NamedTuple

from gpustats.accounting.devices import Device, NodeKey
from gpustats.accounting.health import spans
from gpustats.accounting.health.spans import Span

PERIOD = 300  # seconds between looks at a card's clock and counters
LONGEST_ABSENCE_SECONDS = 600  # a card that is away for no longer has not left
ID_SEPARATOR = ":"


class Kind(StrEnum):
    """The values are stored."""

    SEEN = "seen"
    FROZEN = "frozen"
    XID = "xid"  # the moment of an error
    XID_SHOWN = "xid-shown"  # the gauge held a code
    WORKED = "worked"  # while it did
    THROTTLED = "throttled"
    REMAP_FAILURE = "remap-failure"
    UNCORRECTABLE_ROWS = "uncorrectable-rows"
    CORRECTABLE_ROWS = "correctable-rows"
    DOUBLE_BIT_ERRORS = "double-bit-errors"
    PCIE_REPLAYS = "pcie-replays"


RISES = (Kind.UNCORRECTABLE_ROWS, Kind.CORRECTABLE_ROWS, Kind.DOUBLE_BIT_ERRORS, Kind.PCIE_REPLAYS)
EVENTS = (Kind.XID, *RISES)  # signs of any other kind are joined where they touch
FROM_LEDGER = (Kind.FROZEN, Kind.XID)  # as are the stays
FROM_PROMETHEUS = tuple(kind for kind in Kind if kind not in (Kind.SEEN, *FROM_LEDGER))


class Check(IntFlag):
    """What a card's exporter lets us check. The values are stored."""

    CLOCK = auto()
    MEMORY = auto()
    REMAP_FAILURE = auto()
    PCIE = auto()


class Place(NamedTuple):
    """A card, and where it sat."""

    card: str
    cluster: str
    node: str
    gpu: str

    @staticmethod
    def of(device: Device) -> "Place":
        return Place(card_id(device), device.cluster, device.node, device.gpu)


class Sign(NamedTuple):
    """One thing that was seen of a card, for a stretch of time or at a moment."""

    place: Place
    kind: Kind
    start: float
    end: float
    value: int = 0  # an XID's code, or how much a counter rose
    total: int = 0  # what the counter rose to

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


def replaced(known: Iterable[Sign], found: list[Sign], read: Span, nodes: Collection[NodeKey]) -> set[Sign]:
    """Returns the known signs, with those that some nodes had in a range replaced by those that were found."""
    signs = list(found)
    for sign in known:
        signs += _outside(sign, read) if (sign.place.cluster, sign.place.node) in nodes else [sign]
    return _joined(signs)


def _outside(sign: Sign, read: Span) -> list[Sign]:
    if sign.kind in EVENTS:
        return [] if read.start <= sign.start < read.end else [sign]
    if sign.end <= read.start or sign.start >= read.end:
        return [sign]
    return [sign._replace(start=start, end=end) for start, end in spans.without([sign.span], [read])]


def _joined(signs: list[Sign]) -> set[Sign]:
    result = set()
    alike = defaultdict(list)
    for sign in signs:
        if sign.kind in EVENTS:
            result.add(sign)
        else:
            alike[sign.place, sign.kind, sign.value].append(sign.span)
    for (place, kind, value), times in alike.items():
        gap = LONGEST_ABSENCE_SECONDS if kind == Kind.SEEN else 0
        result.update(Sign(place, kind, start, end, value) for start, end in spans.joined(times, gap))
    return result


def card_id(device: Device) -> str:
    """Returns the card's UUID. A card with none goes by its place, such as "hpc:gpu01:3". It is safe in a path."""
    name = device.uuid or ID_SEPARATOR.join(part for part in device.position if part)
    return name.replace("/", ID_SEPARATOR)


def has_uuid(card: str) -> bool:
    return ID_SEPARATOR not in card
