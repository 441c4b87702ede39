"""The health of the whole fleet, for the Health page, Nodes and monitoring."""

from collections import defaultdict
from typing import NamedTuple

from django.conf import settings
from django.db.models import Case, Count, Max, Q, QuerySet, When

from gpustats.access.callers import Caller
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health.reasons import CHECK_TITLES, State
from gpustats.ledger import bulk
from gpustats.ledger.health import checking
from gpustats.ledger.models import Card, Harm, Illness, Task
from gpustats.lib import times
from gpustats.reports import cards
from gpustats.reports.cards import CardShape

RECENT_DAYS = 30
MOST_RECOVERED = 50


class Recovered(NamedTuple):
    card: Card
    illness: Illness  # its latest


class Unchecked(NamedTuple):
    title: str
    cards: int


def worst_first(chosen: QuerySet[Card]) -> QuerySet[Card]:
    severity = Case(*(When(state=state, then=order) for order, state in enumerate(State)))
    return chosen.order_by("is_removed", severity, "rank")


def needing_attention(chosen: QuerySet[Card]) -> QuerySet[Card]:
    return chosen.filter(is_removed=False).exclude(state=State.OK)


def recovered(chosen: QuerySet[Card], now: float) -> list[Recovered]:
    """Returns the cards that were sick lately, and are now well or gone. Their jobs may still want a refund."""
    settled = chosen.filter(Q(state=State.OK) | Q(is_removed=True))
    illnesses = Illness.objects.filter(card__in=settled.values("uuid"), end__gte=now - RECENT_DAYS * times.DAY)
    newest = illnesses.values("card").annotate(last=Max("end")).order_by("-last", "card")
    uuids = [row["card"] for row in newest[:MOST_RECOVERED]]
    latest = {illness.card: illness for illness in illnesses.filter(card__in=uuids).order_by("end")}
    by_uuid = Card.objects.in_bulk(uuids)
    return [Recovered(by_uuid[uuid], latest[uuid]) for uuid in uuids]


def unchecked(chosen: QuerySet[Card]) -> list[Unchecked]:
    """Counts the present cards whose exporters lack the counters of each check."""
    groups = list(chosen.filter(is_removed=False).order_by().values_list("checks").annotate(Count("uuid")))
    lacking = []
    for check, title in CHECK_TITLES.items():
        if card_count := sum(count for checks, count in groups if not checks & check):
            lacking.append(Unchecked(title, card_count))
    return lacking


def hurt_job_counts(uuids: list[str]) -> dict[str, int]:
    harms = Harm.objects.filter(card__in=uuids).values_list("card")
    return dict(harms.annotate(Count("job_id", distinct=True)))


def counters_error() -> str:
    """Returns why the last check of the cards failed, or "" if it worked."""
    return Task.objects.filter(name=checking.TASK).values_list("error", flat=True).first() or ""


def sick_cards() -> list[CardShape]:
    """Returns every card that has a reason not to be ok, worst first."""
    sick = Card.objects.filter(uuid__in=Illness.objects.filter(is_open=True).values("card"))
    return [shape for batch in bulk.batches(worst_first(sick)) for shape in cards.card_shapes(list(batch))]


def sick_by_node(caller: Caller) -> dict[NodeKey, list[CardShape]]:
    """Returns nothing to a caller who may not see the cards."""
    by_node = defaultdict(list)
    if caller.sees_everything and settings.HISTORY_ENABLED:
        for card in sick_cards():
            by_node[card["cluster"], card["node"]].append(card)
    return dict(by_node)


def counts_by_cluster() -> dict[str, dict[str, int]]:
    """Counts the cards of each cluster label by state."""
    labels = Card.objects.order_by("cluster").values_list("cluster", flat=True).distinct()
    return {label: cards.count_by_state(Card.objects.filter(cluster=label)) for label in labels}
