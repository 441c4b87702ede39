"""Rows as CSV text, for downloads, commands and mail."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpustats.ledger import bulk

CSV_ROWS_PER_CHUNK = 500
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read a file as UTF-8


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], for_spreadsheet: bool = False) -> Iterator[str]:
    if for_spreadsheet:
        yield BYTE_ORDER_MARK
    yield _lines([columns])
    for batch in bulk.batches(rows, CSV_ROWS_PER_CHUNK):
        yield _lines(_cells(row, columns) for row in batch)


def _cells(row: Mapping[str, Any], columns: Sequence[str]) -> list[object]:
    return [_cell(row[column]) for column in columns]


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, str) and _looks_like_a_formula(value):
        return "'" + value  # or a spreadsheet would run it
    return value


def _looks_like_a_formula(text: str) -> bool:
    return text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
