"""Stores what the checks of some hours found."""

from typing import NamedTuple

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health import signs
from gpustats.accounting.health.signs import FROM_LEDGER, FROM_PROMETHEUS, Sign
from gpustats.accounting.health.spans import Span
from gpustats.ledger import lock
from gpustats.ledger.health import card_store, judging, sign_store
from gpustats.ledger.health.card_store import CardRow
from gpustats.ledger.models import Hour


class Found(NamedTuple):
    """The signs that some nodes showed in a range."""

    signs: list[Sign]
    span: Span
    nodes: set[NodeKey]


class CheckedHour(NamedTuple):
    hour: Hour  # as it was stored before the check
    cards: list[CardRow]
    stays: Found
    from_ledger: Found
    from_prometheus: Found | None  # None if the counters could not be read


def store(checked_hours: list[CheckedHour]) -> None:
    """Leaves out any hour that was replaced, or checked by another process, meanwhile."""
    with lock.writing() as state:
        stored_cards = card_store.load()
        cards = dict(stored_cards)
        stays = set(card_store.stays())
        for checked in checked_hours:
            hour = Hour.objects.filter(start=checked.hour.start).first()
            if hour is None or _version(hour) != _version(checked.hour):
                continue
            _store_signs(hour, checked)
            stays = signs.replaced(stays, *checked.stays)
            for card in checked.cards:
                cards[card.uuid] = _merged(cards[card.uuid], card) if card.uuid in cards else card
        card_store.replace_all(stored_cards, cards, stays)
        judging.make_due(state)
        if len(cards) > len(stored_cards):
            judging.judge_locked(state)  # a new card is stored as ok, which nobody may see before it is judged


def _version(hour: Hour) -> tuple[object, ...]:
    return hour.cards_until, hour.counters_until, hour.is_settled, hour.sources


def _store_signs(hour: Hour, checked: CheckedHour) -> None:
    sign_store.replace(FROM_LEDGER, *checked.from_ledger)
    hour.cards_until = int(checked.from_ledger.span.end)
    if checked.from_prometheus:
        sign_store.replace(FROM_PROMETHEUS, *checked.from_prometheus)
        hour.counters_until = int(checked.from_prometheus.span.end)
    hour.save()


def _merged(known: CardRow, seen: CardRow) -> CardRow:
    """What is kept of a card only grows, so the order of the hours does not matter."""
    return known._replace(
        model=max(known.model, seen.model),
        checks=known.checks | seen.checks,
        unhindered_at=max(known.unhindered_at, seen.unhindered_at),
    )
