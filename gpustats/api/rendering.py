"""JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import orjson
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer

from gpustats.api.file_names import spreadsheet_name
from gpustats.ledger import bulk

CSV_ROWS_PER_CHUNK = 500
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read a file as UTF-8


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


class AlwaysJson(DefaultContentNegotiation):
    """Errors are JSON whatever was asked for. Lists see to `format=csv` themselves."""

    def select_renderer(self, request: Any, renderers: Iterable[BaseRenderer], format_suffix: str | None = None) -> Any:
        return JsonRenderer(), JsonRenderer.media_type


def csv_reply(
    name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], asked: Mapping[str, Any]
) -> StreamingHttpResponse:
    """Returns a CSV of what a filter found. For a spreadsheet, its name gives the range and the filters."""
    for_spreadsheet = bool(asked.get("spreadsheet"))
    return csv_download(spreadsheet_name(name, asked) if for_spreadsheet else name, columns, rows, for_spreadsheet)


def csv_download(
    name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], for_spreadsheet: bool
) -> StreamingHttpResponse:
    text = csv_text(columns, rows)
    if for_spreadsheet:
        text = chain([BYTE_ORDER_MARK], text)
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=f"{name}.csv")}
    return StreamingHttpResponse(text, content_type="text/csv; charset=utf-8", headers=headers)


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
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
