"""One card, with where it has been, its events and the jobs that it hurt."""

from collections.abc import Iterator
from typing import TypedDict

from gpustats.accounting.health import xid_classes
from gpustats.accounting.health.reasons import Reason
from gpustats.accounting.health.signs import EVENTS, Kind
from gpustats.ledger.consistency import one_state
from gpustats.ledger.health import card_store
from gpustats.ledger.models import Card, Illness, Repair, Sign
from gpustats.lib import times
from gpustats.reports import card_texts, cards, hurt_jobs

MOST_EVENTS = 500
RISES = {
    Kind.UNCORRECTABLE_ROWS: (Reason.MEMORY_ERRORS, "Rows remapped after uncorrectable errors"),
    Kind.CORRECTABLE_ROWS: (Reason.MEMORY_ERRORS, "Rows remapped after correctable errors"),
    Kind.DOUBLE_BIT_ERRORS: (Reason.MEMORY_ERRORS, "Uncorrectable ECC errors"),
    Kind.PCIE_REPLAYS: (Reason.PCIE_ERRORS, "PCIe replays"),
}
TOLD_BY_SIGNS = (Reason.XID, Reason.MEMORY_ERRORS, Reason.PCIE_ERRORS)


class PlaceShape(TypedDict):
    cluster: str
    node: str
    index: str
    firstSeen: str | None
    lastSeen: str | None


class EventShape(TypedDict):
    time: str | None
    end: str | None  # of what lasted, and is over
    code: str  # a reason's, or "repaired"
    message: str
    node: str
    xid: int | None
    xidClass: str | None


class Detail(cards.CardShape):
    places: list[PlaceShape]
    events: list[EventShape]
    jobs: list[hurt_jobs.HurtJobShape]
    drainCommand: str | None
    vendorSummary: str


def detail(card: Card) -> Detail:
    with one_state():
        (shape,) = cards.card_shapes([card])
        events = sorted(_events(card), key=lambda event: (event["time"], event["code"], event["message"]), reverse=True)
        return {
            **shape,
            "places": _places(card),
            "events": events[:MOST_EVENTS],
            "jobs": hurt_jobs.of_card(card),
            "drainCommand": card_texts.drain_command(shape),
            "vendorSummary": card_texts.vendor_summary(shape, events),
        }


def _places(card: Card) -> list[PlaceShape]:
    """Returns where a card has sat, oldest first. Coming back to the same place is no move."""
    places: list[PlaceShape] = []
    for stay in card_store.stays([card.uuid]):
        _, cluster, node, gpu = stay.place
        last = places[-1] if places else None
        if last and (last["cluster"], last["node"], last["index"]) == (cluster, node, gpu):
            last["lastSeen"] = times.iso(stay.end)
        else:
            first_seen, last_seen = times.iso(stay.start), times.iso(stay.end)
            places.append(PlaceShape(cluster=cluster, node=node, index=gpu, firstSeen=first_seen, lastSeen=last_seen))
    return places


def _events(card: Card) -> Iterator[EventShape]:
    for sign in Sign.objects.filter(card=card.uuid, kind__in=EVENTS).order_by("-start")[:MOST_EVENTS]:
        if sign.kind == Kind.XID:
            event = _event(sign.start, Reason.XID, f"{xid_classes.describe(sign.value)}.", sign.node)
            yield {**event, "xid": sign.value, "xidClass": xid_classes.class_of(sign.value).value}
        else:
            reason, title = RISES[Kind(sign.kind)]
            yield _event(sign.end, reason, f"{title} rose by {sign.value:,}, to {sign.total:,}.", sign.node)

    illnesses = Illness.objects.filter(card=card.uuid).exclude(reason__in=TOLD_BY_SIGNS)
    for illness in illnesses.order_by("-start")[:MOST_EVENTS]:
        event = _event(illness.start, illness.reason, illness.message, illness.node)
        yield {**event, "end": None if illness.is_open else times.iso(illness.end)}

    for repair in Repair.objects.filter(card=card.uuid):
        yield _event(repair.time, "repaired", f"Marked repaired by {repair.by}. {repair.note}".strip(), "")


def _event(moment: float, code: str, message: str, node: str) -> EventShape:
    return EventShape(
        time=times.iso(moment), end=None, code=str(code), message=message, node=node, xid=None, xidClass=None
    )
