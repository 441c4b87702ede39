"""The jobs behind a statement's lines."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from gpustats.access.callers import Caller, scope_of
from gpustats.billing import money
from gpustats.billing.drafts import Draft
from gpustats.billing.lines import CHARGE_COLUMNS, Charge
from gpustats.billing.models import Line, LineCharge
from gpustats.billing.months import Calendar
from gpustats.ledger import bulk
from gpustats.ledger.consistency import one_state
from gpustats.lib import times
from gpustats.reports import statements

ALL_KINDS = "all"


class JobShape(TypedDict):
    id: int
    displayId: str
    name: str
    userName: str
    account: str
    cluster: str
    start: str | None
    end: str | None
    model: str
    gpuHours: float
    rate: str
    amount: str
    basis: str
    kind: str
    month: str
    line: str


class Choice(NamedTuple):
    """Which lines' jobs are wanted."""

    account: str | None = None  # that account alone, not those below it
    line: str | None = None  # a line's id; `kind` is then ignored
    kind: str = Line.Kind.USAGE  # or ALL_KINDS

    def includes(self, line: Line) -> bool:
        if self.account not in (None, line.account):
            return False
        return line.key == self.line if self.line else self.kind in (ALL_KINDS, line.kind)


class Page(NamedTuple):
    results: list[JobShape]
    total_count: int  # on all pages


class Slice(NamedTuple):
    """Some of a line's charges, by their positions."""

    line: Line
    start: int
    stop: int


def page(caller: Caller, month: str, choice: Choice, offset: int = 0, limit: int = 100) -> Page:
    """Returns some of the jobs, line by line, and within a line oldest first."""
    with one_state():
        calendar = Calendar()
        lines = _chosen_lines(caller, month, choice, calendar)
        slices = _slices(lines, offset, limit)
        charges = _stored(slices) if month in calendar.closed else _drafted(Draft(month, calendar), slices)
    return Page([_shape(*pair) for pair in charges], sum(line.charge_count for line in lines))


def all_jobs(caller: Caller, month: str, choice: Choice) -> Iterator[JobShape]:
    """Returns all the jobs, in the order of `page`. A closed month's are read as they are needed."""
    with one_state():
        calendar = Calendar()
        lines = _chosen_lines(caller, month, choice, calendar)
        count = sum(line.charge_count for line in lines)
        if month not in calendar.closed:
            return (_shape(*pair) for pair in _drafted(Draft(month, calendar), _slices(lines, 0, count)))
    batches = (_stored(_slices(lines, offset, bulk.ROWS_AT_ONCE)) for offset in range(0, count, bulk.ROWS_AT_ONCE))
    return (_shape(*pair) for batch in batches for pair in batch)


def _chosen_lines(caller: Caller, month: str, choice: Choice, calendar: Calendar) -> list[Line]:
    statements.check_month(month)
    return [line for line in statements.visible_lines(scope_of(caller), month, calendar) if choice.includes(line)]


def _slices(lines: list[Line], offset: int, limit: int) -> list[Slice]:
    slices = []
    for line in lines:
        start = max(offset, 0)
        stop = min(offset + limit, line.charge_count)
        if start < stop:
            slices.append(Slice(line, start, stop))
        offset -= line.charge_count
    return slices


def _stored(slices: list[Slice]) -> list[tuple[Line, Charge]]:
    """Reads the slices' charges. Only the first and last can be less than a whole line."""
    whole_ids = [line.id for line, start, stop in slices if stop - start == line.charge_count]
    queries = [LineCharge.objects.filter(line_id__in=whole_ids)]
    for line, start, stop in slices:
        if stop - start < line.charge_count:
            queries.append(LineCharge.objects.filter(line_id=line.id, position__gte=start, position__lt=stop))
    rows = sorted(row for query in queries for row in query.values_list("line_id", "position", *CHARGE_COLUMNS))
    lines = {line.id: line for line, _, _ in slices}
    return [(lines[line_id], Charge(*values)) for line_id, _, *values in rows]


def _drafted(draft: Draft, slices: list[Slice]) -> list[tuple[Line, Charge]]:
    charges = {line.key: its_charges for line, its_charges in draft.with_charges([line for line, _, _ in slices])}
    return [(line, charge) for line, start, stop in slices for charge in charges.get(line.key, [])[start:stop]]


def _shape(line: Line, charge: Charge) -> JobShape:
    return {
        "id": charge.job_id,
        "displayId": charge.display_id,
        "name": charge.name,
        "userName": charge.user,
        "account": line.account,
        "cluster": charge.cluster,
        "start": times.iso(charge.start),
        "end": times.iso(charge.end),
        "model": charge.model,
        "gpuHours": statements.signed_hours(charge.seconds),
        "rate": charge.rate,
        "amount": money.text(charge.cents),
        "basis": charge.basis,
        "kind": line.kind,
        "month": line.month,
        "line": line.key,
    }
