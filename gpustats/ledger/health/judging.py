"""Derives every card's illnesses and state from the signs, the repairs and the jobs."""

import time
from collections import defaultdict
from collections.abc import Iterator

from django.db.models import F, Q

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health import absences, illnesses, xid_classes
from gpustats.accounting.health.history import History
from gpustats.accounting.health.reasons import Illness, State, worst
from gpustats.accounting.health.signs import LONGEST_ABSENCE_SECONDS, PERIOD, Kind, Place, Sign
from gpustats.accounting.health.spans import Span
from gpustats.ledger import bulk, lock, models
from gpustats.ledger.health import card_store, failing_nodes, harms, sign_store
from gpustats.lib.errors import UserError

DUE_KEY = "cards_to_judge"  # in `State.basis`
ILLNESS_COLUMNS = [*Place._fields, *Illness._fields[1:]]
HARDWARE_XIDS = [*xid_classes.FATAL, *xid_classes.WARNING]
ROUTINE_KINDS = [Kind.SEEN, Kind.WORKED, Kind.XID, Kind.XID_SHOWN]


def make_due(state: models.State) -> None:
    state.basis[DUE_KEY] = True


def is_due() -> bool:
    return DUE_KEY in lock.state().basis


def judge() -> None:
    with bulk.no_garbage_collection(), lock.writing() as state:
        judge_locked(state)


def mark_repaired(uuid: str, by: str, note: str = "") -> None:
    """Ends a card's illnesses as of now. Only evidence from later on can make it sick again."""
    with lock.writing() as state:
        if not models.Card.objects.filter(uuid=uuid).exists():
            raise UserError(f"There is no card {uuid!r}", "copy its UUID from the list of cards")
        models.Repair.objects.create(card=uuid, time=time.time(), by=by, note=note)
        judge_locked(state)


class Fleet:
    """Where every card has been, and when it was repaired."""

    def __init__(self) -> None:
        self.last_stays: dict[str, Sign] = {}  # by card
        self.next_stays: dict[Sign, Sign] = {}
        self.stays_by_node: dict[NodeKey, list[Sign]] = defaultdict(list)
        self.last_reading: dict[str, float] = defaultdict(float)  # by cluster
        for stay in card_store.stays():
            place = stay.place
            last = self.last_stays.get(place.card)
            if last is None:
                self.last_stays[place.card] = stay
            elif stay.end >= last.end:
                self.last_stays[place.card] = self.next_stays[last] = stay
            else:  # it was shown in two places at once
                self.next_stays[stay] = last
            self.stays_by_node[place.cluster, place.node].append(stay)
            self.last_reading[place.cluster] = max(self.last_reading[place.cluster], stay.end)
        self.repairs: dict[str, list[float]] = defaultdict(list)
        for card, moment in models.Repair.objects.order_by("time").values_list("card", "time"):
            self.repairs[card].append(moment)


def judge_locked(state: models.State) -> None:
    """Judges every card, for a caller who holds the ledger's lock."""
    state.basis.pop(DUE_KEY, None)
    fleet = Fleet()
    missing, removed = _absences(fleet)
    present = [stay.place for card, stay in fleet.last_stays.items() if card not in removed]
    failing = failing_nodes.illnesses(present, fleet.last_reading, fleet.repairs)
    # Nothing is known of a card that was taken out, and nothing is left to do about it.
    every_illness = {
        illness._replace(is_open=False) if illness.place.card in removed else illness
        for illness in (*_from_signs(fleet), *missing, *failing)
    }
    _store_illnesses(every_illness)
    _store_states(fleet, every_illness, removed)


def _from_signs(fleet: Fleet) -> Iterator[Illness]:
    is_hardware_xid = Q(kind__in=[Kind.XID, Kind.XID_SHOWN], value__in=HARDWARE_XIDS)
    is_unusual = Q(kind__in=[kind for kind in Kind if kind not in ROUTINE_KINDS])
    cards = models.Sign.objects.filter(is_hardware_xid | is_unusual).values("card")
    signs_by_card = defaultdict(list)
    signs = {*sign_store.load(card__in=cards).values(), *card_store.stays(cards)}
    for sign in sorted(signs, key=card_store.in_order):
        signs_by_card[sign.place.card].append(sign)

    behind = models.Hour.objects.filter(counters_until__lt=F("read_until") - PERIOD)
    unread = [Span(hour.counters_until or 0, hour.read_until) for hour in behind]
    for card, unhindered_at in models.Card.objects.filter(uuid__in=cards).values_list("uuid", "unhindered_at"):
        yield from illnesses.of_card(History(signs_by_card[card], fleet.repairs[card], unhindered_at, unread))


def _absences(fleet: Fleet) -> tuple[list[Illness], set[str]]:
    """Returns the times for which cards were missing, and the cards that are gone for good."""
    missing = []
    removed = set()
    for stays in fleet.stays_by_node.values():
        for absence in absences.on_node(stays, fleet.next_stays):
            card = absence.stay.place.card
            is_gone = absence.is_replaced
            if absence.is_missing:
                illness = absence.illness(History([], fleet.repairs[card], 0, []))
                missing.append(illness)
                is_gone |= not illness.is_open
            if is_gone and absence.stay == fleet.last_stays[card]:
                removed.add(card)
    return missing, removed


def _store_illnesses(wanted: set[Illness]) -> None:
    stored = {}
    for illness_id, card, cluster, node, gpu, *rest in models.Illness.objects.values_list("id", *ILLNESS_COLUMNS):
        stored[Illness(Place(card, cluster, node, gpu), *rest)] = illness_id
    outdated = stored.keys() - wanted
    new = wanted - stored.keys()
    for ids in bulk.batches(stored[illness] for illness in outdated):
        models.Illness.objects.filter(id__in=ids).delete()
    bulk.write(models.Illness._meta.db_table, ILLNESS_COLUMNS, [(*illness.place, *illness[1:]) for illness in new])
    harms.ask_for_reviews(outdated, new)


def _store_states(fleet: Fleet, every_illness: set[Illness], removed: set[str]) -> None:
    states = defaultdict(list)
    for illness in every_illness:
        if illness.is_open:
            states[illness.place.card].append(illness.state)
    changed = []
    for uuid, card in card_store.load().items():
        stay = fleet.last_stays[uuid]
        is_removed = uuid in removed
        if is_removed or stay.end < fleet.last_reading[stay.place.cluster] - LONGEST_ABSENCE_SECONDS:
            states[uuid].append(State.UNKNOWN)
        state = worst(states[uuid])
        if (state, is_removed) != (card.state, card.is_removed):
            changed.append(card._replace(state=state, is_removed=is_removed))
    card_store.save(changed)
