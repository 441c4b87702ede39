"""JSON and CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import orjson
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer

from gpustats.api.file_names import spreadsheet_name
from gpustats.ledger import bulk
from gpustats.reports.csv_text import csv_text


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


def json_stream(reply: Mapping[str, Any], results: Iterable[object]) -> StreamingHttpResponse:
    """Returns a reply with `results` that are too many to hold in memory."""

    def pieces() -> Iterator[bytes]:
        yield b'{"results":['
        for number, batch in enumerate(bulk.batches(results)):
            yield (b"," if number else b"") + orjson.dumps(batch)[1:-1]
        yield b"]," + orjson.dumps({name: value for name, value in reply.items() if name != "results"})[1:]

    return StreamingHttpResponse(pieces(), content_type=JsonRenderer.media_type)


def csv_reply(
    name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], asked: Mapping[str, Any]
) -> StreamingHttpResponse:
    """Returns a CSV of what a filter found. For a spreadsheet, its name gives the range and the filters."""
    for_spreadsheet = bool(asked.get("spreadsheet"))
    return csv_download(spreadsheet_name(name, asked) if for_spreadsheet else name, columns, rows, for_spreadsheet)


def csv_download(
    name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], for_spreadsheet: bool
) -> StreamingHttpResponse:
    text = csv_text(columns, rows, for_spreadsheet)
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=f"{name}.csv")}
    return StreamingHttpResponse(text, content_type="text/csv; charset=utf-8", headers=headers)
