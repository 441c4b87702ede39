"""The fleet's cards and their states, as callers get them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from django.db.models import Count, QuerySet
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.accounting.health.reasons import CHECK_TITLES, REMEDIES, Reason, State
from gpustats.ledger.consistency import one_state
from gpustats.ledger.health import card_store
from gpustats.ledger.models import Card, Illness
from gpustats.lib import times
from gpustats.reports import params
from gpustats.reports.errors import Problem, require_history

LONGEST_CURSOR_CHARACTERS = 2000


class ListParams(params.Params):
    state = params.Repeatable(serializers.ChoiceField([state.value for state in State], help_text="A state"))
    node = params.Repeatable(params.Text("A node"))
    cluster = params.Repeatable(params.Text("A cluster label"))
    limit = serializers.IntegerField(min_value=1, max_value=params.LARGEST_PAGE, default=100)
    cursor = params.Text("From a `next` link", max_length=LONGEST_CURSOR_CHARACTERS)


class ReasonShape(TypedDict):
    code: str
    message: str
    since: str | None
    remedy: str


class CardShape(TypedDict):
    uuid: str
    cluster: str
    node: str
    index: str
    model: str
    state: str
    reasons: list[ReasonShape]
    unchecked: list[str]
    firstSeen: str | None
    lastSeen: str | None
    isRemoved: bool
    note: str  # why it is unknown, where no reason tells


class ListPage(NamedTuple):
    results: list[CardShape]
    next_cursor: str | None  # None on the last page


def visible_cards(caller: Caller) -> QuerySet[Card]:
    if not caller.sees_everything:
        raise Problem(403, "The cards' health covers everyone's jobs, so it needs the role admin or viewer.")
    require_history()
    return Card.objects.all()


def visible_card(caller: Caller, uuid: str) -> Card:
    cards = visible_cards(caller)
    card = None if "\0" in uuid else cards.filter(uuid=uuid).first()
    if card is None:
        raise Problem(404, "There is no such card.")
    return card


def matching(caller: Caller, asked: Mapping[str, Any]) -> QuerySet[Card]:
    """Returns the cards that pass the filters of `ListParams`, in order of their place."""
    cards = visible_cards(caller)
    for name in ("state", "node", "cluster"):
        if chosen := asked.get(name):
            cards = cards.filter(**{f"{name}__in": chosen if isinstance(chosen, tuple) else [chosen]})
    return cards.order_by("rank")


def list_page(caller: Caller, asked: Mapping[str, Any]) -> ListPage:
    limit = asked["limit"]
    cards = matching(caller, asked)
    if cursor := asked.get("cursor"):
        cards = cards.filter(rank__gt=cursor.removeprefix(">"))
    with one_state():
        page = list(cards[: limit + 1])  # the extra card shows that there is a next page
        results = card_shapes(page[:limit])
    # A rank may begin with a space, which a parameter would lose.
    return ListPage(results, f">{page[limit - 1].rank}" if len(page) > limit else None)


def count_by_state(cards: QuerySet[Card]) -> dict[str, int]:
    """Counts the cards that have not been removed, worst state first."""
    counts = dict(cards.filter(is_removed=False).order_by().values_list("state").annotate(Count("uuid")))
    return {state.value: counts.get(state, 0) for state in State}


def card_shapes(cards: list[Card]) -> list[CardShape]:
    uuids = [card.uuid for card in cards]
    reasons = _reasons(uuids)
    stays = defaultdict(list)
    for stay in card_store.stays(uuids):
        stays[stay.place.card].append(stay)
    shapes: list[CardShape] = []
    for card in cards:
        first_seen = min((stay.start for stay in stays[card.uuid]), default=None)
        last_seen = max((stay.end for stay in stays[card.uuid]), default=None)
        shapes.append(
            {
                "uuid": card.uuid,
                "cluster": card.cluster,
                "node": card.node,
                "index": card.gpu,
                "model": card.model,
                "state": card.state,
                "reasons": reasons[card.uuid],
                "unchecked": [title for check, title in CHECK_TITLES.items() if not card.checks & check],
                "firstSeen": times.iso(first_seen),
                "lastSeen": times.iso(last_seen),
                "isRemoved": card.is_removed,
                "note": _note(card, reasons[card.uuid]),
            }
        )
    return shapes


def _note(card: Card, reasons: list[ReasonShape]) -> str:
    if card.is_removed:
        return "It has been replaced or taken out."
    if card.state == State.UNKNOWN and not reasons:
        return "It has stopped reporting. Its node or its exporter may be down."
    return ""


def _reasons(uuids: list[str]) -> dict[str, list[ReasonShape]]:
    """Returns each card's reasons, the worst first. Of several with one code, the worst and earliest speaks."""
    illnesses = Illness.objects.filter(card__in=uuids, is_open=True).order_by("start", "reason")
    reasons: dict[str, list[ReasonShape]] = defaultdict(list)
    for illness in sorted(illnesses, key=lambda illness: list(State).index(State(illness.state))):
        if all(reason["code"] != illness.reason for reason in reasons[illness.card]):
            remedy = REMEDIES[Reason(illness.reason)]
            since = times.iso(illness.start)
            reasons[illness.card].append(
                ReasonShape(code=illness.reason, message=illness.message, since=since, remedy=remedy)
            )
    return reasons
