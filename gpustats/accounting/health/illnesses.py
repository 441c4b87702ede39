"""Works out a card's illnesses from all its signs, so that the order in which those were read cannot matter."""

from collections.abc import Iterator

from gpustats.accounting.health import spans, xid_classes
from gpustats.accounting.health.history import History
from gpustats.accounting.health.reasons import Illness, Reason, State
from gpustats.accounting.health.signs import PERIOD, Kind, Sign
from gpustats.accounting.health.xid_classes import XidClass
from gpustats.accounting.measurements import HOUR

DAY = 24 * HOUR
CLEAR_SECONDS = 900  # for which a gauge must be back at 0
PROVING_WORK_SECONDS = 4 * HOUR  # after which a card is well, although its gauge still holds the XID
LEAST_THROTTLED_SECONDS = 900
LEAST_FROZEN_SECONDS = 300
FAULTY_MEMORY_ERRORS = 3  # periods with uncorrectable errors, each within a day of the last
SUSPECT_CORRECTABLE_ROWS = 5
SUSPECT_REPLAYS = 100


def of_card(history: History) -> list[Illness]:
    rules = (_fatal_xids, _old_xids, _warning_xids, _remap_failures, _memory_errors, _replays, _throttling, _freezes)
    return [_while_in_place(illness, history) for rule in rules for illness in rule(history)]


def _while_in_place(illness: Illness, history: History) -> Illness:
    """Keeps an illness from reaching the jobs of the card that took this one's place."""
    left_at = illness.start
    for stay in history.of(Kind.SEEN):
        if stay.place == illness.place:
            left_at = stay.end
        elif stay.start > illness.start:
            break
    return illness._replace(end=max(min(illness.end, left_at), illness.start))


def _xids(history: History, kind: Kind, xid_class: XidClass) -> list[Sign]:
    return [sign for sign in history.of(kind) if xid_classes.class_of(sign.value) == xid_class]


def _fatal_xids(history: History) -> Iterator[Illness]:
    """A later error of a card that is still faulty belongs to the same illness, and puts off its end."""
    current = None
    for xid in _xids(history, Kind.XID, XidClass.FATAL):
        cleared = spans.first_lasting(history.clear_of(Kind.XID_SHOWN), xid.start, CLEAR_SECONDS)
        proved = spans.adds_up_at(history.when(Kind.WORKED), xid.start, PROVING_WORK_SECONDS)
        message = f"It reported {xid_classes.describe(xid.value)}."
        illness = history.illness(xid, Reason.XID, State.FAULTY, message, cleared, proved)
        if current and (current.is_open or xid.start <= current.end):
            current = current._replace(end=illness.end, is_open=illness.is_open)
            continue
        if current:
            yield current
        current = illness
    if current:
        yield current


def _old_xids(history: History) -> Iterator[Illness]:
    """A code that was there when we first looked may be months old, so any work clears the card."""
    shown = _xids(history, Kind.XID_SHOWN, XidClass.FATAL)
    if not shown or any(xid.start <= shown[0].end + PERIOD for xid in _xids(history, Kind.XID, XidClass.FATAL)):
        return
    first = shown[0]
    cleared = spans.first_lasting(history.clear_of(Kind.XID_SHOWN), first.end, CLEAR_SECONDS)
    worked = spans.first_lasting(history.when(Kind.WORKED), first.start, PERIOD)
    message = f"It shows {xid_classes.describe(first.value)} from an unknown time, and has not worked since."
    illness = history.illness(first, Reason.XID, State.SUSPECT, message, cleared, worked)
    if illness.is_open:
        yield illness


def _warning_xids(history: History) -> Iterator[Illness]:
    for bout in history.bouts(_xids(history, Kind.XID, XidClass.WARNING), DAY):
        message = f"It reported {xid_classes.describe(bout[0].value)}."
        yield history.illness(bout[0], Reason.XID, State.SUSPECT, message, history.quiet_after(bout[-1], DAY))


def _remap_failures(history: History) -> Iterator[Illness]:
    """A flag that is still set after a repair is the old failure, until it has been seen at 0."""
    cleared: float | None = 0
    for sign in history.of(Kind.REMAP_FAILURE):
        if cleared is not None and sign.start >= cleared:
            cleared = spans.first_lasting(history.clear_of(Kind.REMAP_FAILURE), sign.end, CLEAR_SECONDS)
            message = "It failed to replace a bad row of its memory with a spare."
            yield history.illness(sign, Reason.REMAP_FAILURE, State.FAULTY, message, cleared)


def _memory_errors(history: History) -> Iterator[Illness]:
    for bout in history.bouts(history.of(Kind.UNCORRECTABLE_ROWS, Kind.DOUBLE_BIT_ERRORS), DAY):
        occasions = len({sign.start for sign in bout})  # one error moves both counters
        state = State.FAULTY if occasions >= FAULTY_MEMORY_ERRORS else State.SUSPECT
        message = "Its memory had an uncorrectable error."
        if occasions > 1:
            message = f"Its memory had uncorrectable errors on {occasions} occasions."
        illness = history.illness(bout[0], Reason.MEMORY_ERRORS, state, message, history.quiet_after(bout[-1], DAY))
        # It hurts jobs while its errors come, and not for the day that we then wait.
        yield illness._replace(end=min(illness.end, bout[-1].end), hurts=True)

    for bout in history.bouts(history.of(Kind.CORRECTABLE_ROWS), DAY):
        rows = sum(sign.value for sign in bout)
        if rows >= SUSPECT_CORRECTABLE_ROWS:
            message = f"It remapped {rows:,} rows of its memory after correctable errors."
            recovered = history.quiet_after(bout[-1], DAY)
            yield history.illness(bout[0], Reason.MEMORY_ERRORS, State.SUSPECT, message, recovered)


def _replays(history: History) -> Iterator[Illness]:
    for bout in history.bouts(history.of(Kind.PCIE_REPLAYS), HOUR):
        replays = sum(sign.value for sign in bout)
        if replays >= SUSPECT_REPLAYS:
            message = f"Its PCIe link had to send {replays:,} packets again."
            recovered = history.quiet_after(bout[-1], HOUR)
            yield history.illness(bout[0], Reason.PCIE_ERRORS, State.SUSPECT, message, recovered)


def _throttling(history: History) -> Iterator[Illness]:
    """A card that rests cannot show whether it is well again, so it stays suspect until it works, or for a day."""
    for bout in history.bouts(history.of(Kind.THROTTLED), LEAST_THROTTLED_SECONDS):
        if sum(sign.end - sign.start for sign in bout) < LEAST_THROTTLED_SECONDS:
            continue
        last = bout[-1]
        has_worked = history.unhindered_at >= last.end + LEAST_THROTTLED_SECONDS
        is_over = has_worked or history.quiet_after(last, DAY) is not None
        message = "It ran far below its speed while it was busy, from heat or a hardware slowdown."
        illness = history.illness(bout[0], Reason.THROTTLED, State.SUSPECT, message, last.end if is_over else None)
        yield illness._replace(end=min(illness.end, last.end), hurts=True)


def _freezes(history: History) -> Iterator[Illness]:
    for bout in history.bouts(history.of(Kind.FROZEN), 0):
        end = bout[-1].end
        if end - bout[0].start >= LEAST_FROZEN_SECONDS:
            message = "Its readings stand still or are blank, so nothing is known of it."
            thawed = end if end < history.last_seen else None
            yield history.illness(bout[0], Reason.FROZEN, State.UNKNOWN, message, thawed)
