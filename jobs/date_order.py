"""Decides, for a whole file, whether 03/04/2026 has the day or the month first."""

from collections.abc import Iterable, Iterator
from itertools import chain

from jobs import dates
from jobs.errors import SlurmError
from jobs.spool import Spool

NumberedRow = tuple[int, dict[str, str]]
TIME_COLUMNS = ("submit", "start", "end")
ORDER_IN_WORDS = {dates.Order.DAY_FIRST: "the day first", dates.Order.MONTH_FIRST: "the month first"}


def decided(rows: Iterable[NumberedRow], calendar: dates.Calendar) -> Iterator[NumberedRow]:
    """Passes the rows on, and sets the calendar's order before the first row that needs it.

    The deciding date may come last, so from that row on the rest of the file is read ahead, into a temporary file.
    """
    rows = iter(rows)
    for number, row in rows:
        for column in TIME_COLUMNS:
            if dates.needs_order(row.get(column, "")):
                yield from _read_ahead(chain([(number, row)], rows), calendar)
                return
        yield number, row


def _read_ahead(rows: Iterable[NumberedRow], calendar: dates.Calendar) -> Iterator[NumberedRow]:
    evidence = f"--date-order {calendar.order} puts"
    with Spool[NumberedRow]() as spool:
        for number, row in rows:
            spool.add((number, row))
            for column in TIME_COLUMNS:
                value = row.get(column, "")
                order = dates.order_shown(value)
                if order is None or order == calendar.order:
                    continue
                if calendar.order is not None:
                    raise SlurmError(
                        f"Line {number} has {value[:40]!r}, with {ORDER_IN_WORDS[order]}, but {evidence} "
                        f"{ORDER_IN_WORDS[calendar.order]}",
                        "write all dates one way, such as 2026-03-25 10:00:00",
                    )
                calendar.order = order
                evidence = f"line {number} has {value[:40]!r}, with"
        yield from spool
