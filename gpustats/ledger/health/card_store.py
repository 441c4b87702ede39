"""Moves cards and their stays between the database and `accounting`.

A card's last stay is on its own row, and its earlier ones are signs. So a well card takes one row, updated in place.
"""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpustats.accounting.health.reasons import State
from gpustats.accounting.health.signs import Kind, Place, Sign
from gpustats.ledger import bulk, models
from gpustats.ledger.health import sign_store


class CardRow(NamedTuple):
    """The columns of `models.Card` but its rank."""

    uuid: str
    cluster: str = ""
    node: str = ""
    gpu: str = ""
    stay_start: float = 0
    stay_end: float = 0
    model: str = ""
    checks: int = 0
    unhindered_at: float = 0
    state: str = State.OK
    is_removed: bool = False

    @property
    def rank(self) -> str:
        # The checksum tells apart the cards that have sat in one place, in less room than their UUIDs.
        checksum = zlib.crc32(self.uuid.encode())
        return f"{self.cluster} {self.node} {self.gpu:0>4} {int(not self.is_removed)} {checksum:x}"


def load() -> dict[str, CardRow]:
    """Returns every card, by its UUID."""
    return {row[0]: CardRow._make(row) for row in models.Card.objects.values_list(*CardRow._fields)}


def save(cards: Iterable[CardRow]) -> None:
    """Needs the ledger's lock."""
    rows = ((*card, card.rank) for card in sorted(cards))  # an index that is filled in order is smaller
    bulk.write(models.Card._meta.db_table, [*CardRow._fields, "rank"], rows, key=["uuid"])


def stays(uuids: Any = None) -> list[Sign]:
    """Returns the stays of some cards, or of all, in order of their start. `uuids` may be a subquery."""
    cards = models.Card.objects.filter(stay_end__gt=0)
    of_cards = {}
    if uuids is not None:
        cards = cards.filter(uuid__in=uuids)
        of_cards = {"card__in": uuids}
    found = list(sign_store.load(kind=Kind.SEEN, **of_cards).values())
    for uuid, cluster, node, gpu, start, end in cards.values_list(*CardRow._fields[:6]):
        found.append(Sign(Place(uuid, cluster, node, gpu), Kind.SEEN, start, end))
    return sorted(found, key=in_order)


def in_order(sign: Sign) -> tuple[object, ...]:
    return sign.start, sign.end, sign.kind, sign.value, sign.place


def replace_all(stored: dict[str, CardRow], cards: dict[str, CardRow], every_stay: set[Sign]) -> None:
    """Stores the cards with their stays, in place of those that `load` gave. Needs the ledger's lock."""
    last_stays = {stay.place.card: stay for stay in sorted(every_stay, key=lambda stay: (stay.end, in_order(stay)))}
    sign_store.save(sign_store.load(kind=Kind.SEEN), every_stay.difference(last_stays.values()))

    changed = []
    for uuid, stay in last_stays.items():
        _, cluster, node, gpu = stay.place
        card = cards[uuid]._replace(cluster=cluster, node=node, gpu=gpu, stay_start=stay.start, stay_end=stay.end)
        if card != stored.get(uuid):
            changed.append(card)
    save(changed)
    for uuids in bulk.batches(stored.keys() - last_stays.keys()):  # only a replaced hour had shown them
        models.Card.objects.filter(uuid__in=uuids).delete()
