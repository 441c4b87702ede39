"""Lines that are not stored yet, and the charges that they are made of."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import NamedTuple

from django.db.models import QuerySet

from gpustats.billing.models import Line, LineCharge, RefundedCharge
from gpustats.ledger import bulk
from gpustats.ledger.models import JobAlias


@dataclass(slots=True)
class Charge:
    """One job's part of a line."""

    job_id: int  # our id
    raw_id: str
    display_id: str
    name: str
    user: str
    cluster: str
    start: float  # of the billed time, which may be only a part of the job
    end: float
    model: str
    basis: str  # "allocated" or "measured"
    rate: str
    seconds: float = 0  # billed GPU time
    cents: int = 0

    def absorb(self, other: "Charge") -> None:
        """Adds another charge of the same job to this one."""
        self.start = min(self.start, other.start)
        self.end = max(self.end, other.end)
        self.seconds += other.seconds
        self.cents += other.cents

    def reversed(self) -> "Charge":
        """Returns the charge that cancels this one."""
        return replace(self, seconds=-self.seconds, cents=-self.cents)


CHARGE_COLUMNS = [field.name for field in fields(Charge)]
charge_values = attrgetter(*CHARGE_COLUMNS)
in_time_order = attrgetter("start", "job_id", "rate", "basis")


class DraftLine(NamedTuple):
    line: Line
    charges: list[Charge]


def digest(*parts: object) -> str:
    """Returns a short name that differs whenever the parts do."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def counted(count: int, noun: str) -> str:
    """Returns words such as "1 job" or "1,200 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def read_charges(rows: QuerySet[LineCharge] | QuerySet[RefundedCharge]) -> Iterator[Charge]:
    for row in rows.values_list(*CHARGE_COLUMNS).iterator(bulk.ROWS_AT_ONCE):
        yield Charge(*row)


def write_charges(table: str, parent_column: str, charges_by_parent: Iterable[tuple[int, list[Charge]]]) -> None:
    """Stores the charges of some lines or adjustments, each of which is given by its id."""

    def rows() -> Iterator[tuple[object, ...]]:
        for parent_id, charges in charges_by_parent:
            for position, charge in enumerate(charges):
                yield parent_id, position, *charge_values(charge)

    with bulk.no_garbage_collection():
        bulk.write(table, [parent_column, "position", *CHARGE_COLUMNS], rows())


def merged_job_ids() -> dict[int, int]:
    """Returns the present id of each job that has been merged into another."""
    return dict(JobAlias.objects.values_list("id", "job_id"))
