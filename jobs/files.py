"""Reads records from a file, whichever way it was saved."""

import codecs
import gzip
import io
import json
import pickle
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from itertools import chain, islice
from typing import IO, Any

from jobs import sacct_text, slurm_json, table
from jobs.errors import SlurmError
from jobs.record import Record, Report

JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 most often come from a spreadsheet on Windows."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("jobs.windows", _as_windows)


def decode(raw: bytes) -> str:
    return raw.decode("utf-8-sig", "jobs.windows")


def read(file: IO[bytes], zone: tzinfo, report: Report) -> Iterator[Record]:
    try:
        lines = _lines(file)
        head = list(islice(lines, table.LONGEST_TITLE))
        first = next((at for at, line in enumerate(head) if JSON_START.match(line) or table.Header.of(line)), 0)
        if head and JSON_START.match(head[first]):
            yield from dated(_from_json("".join(chain("\n" * first, head[first:], lines)), report))
        else:
            yield from dated(sacct_text.records(chain(head, lines), zone, report))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SlurmError(f"The compressed file is damaged ({error}); copy it again.") from None


def dated(records: Iterable[Record]) -> Iterator[Record]:
    """An unfinished run that does not show when it was seen gets the latest time in the file."""
    latest = undated = 0
    with tempfile.SpooledTemporaryFile(10_000_000) as spool:
        for record in records:
            latest = max(latest, record.latest)
            if record.seen_at:
                yield record
            else:
                pickle.dump(record, spool)
                undated += 1
        spool.seek(0)
        for _ in range(undated):
            record = pickle.load(spool)
            record.seen_at = latest
            yield record


def _lines(file: Any) -> Iterator[str]:
    start = file.peek(4)[:4]
    if start.startswith(b"\x1f\x8b"):
        return _lines(gzip.GzipFile(fileobj=file))
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise SlurmError("The input is a workbook or a zip archive; save it as CSV, or unpack it.")
    encoding, errors = "utf-8", "jobs.windows"
    if start.startswith(codecs.BOM_UTF16_LE) or start[1::2] == b"\0\0":
        encoding, errors = "utf-16-le", "replace"
    elif start.startswith(codecs.BOM_UTF16_BE) or start[::2] == b"\0\0":
        encoding, errors = "utf-16-be", "replace"
    return (line.lstrip("\ufeff") for line in io.TextIOWrapper(file, encoding, errors))


def _from_json(text: str, report: Report) -> Iterator[Record]:
    for reply in _documents(text):
        if isinstance(reply, list) or "job_id" in reply:  # picked out of a reply, as with jq
            reply = {"jobs": reply if isinstance(reply, list) else [reply]}
        faults = "; ".join(words for _, words in slurm_json.errors(reply))
        if faults and not reply.get("jobs"):
            raise SlurmError(f"This reply holds no jobs, only Slurm's error ({faults}); mend that and ask again.")
        if not isinstance(reply.get("jobs"), list):
            raise SlurmError("This JSON has no list of jobs; use `sacct --json`, `squeue --json` or a /jobs reply.")
        if faults:
            report.note(f"Slurm reported an error, so jobs may be missing: {faults}.")
        yield from slurm_json.records(reply, report)


def _documents(text: str) -> Iterator[Any]:
    """One after another, as when replies are appended to a file."""
    decoder, start, at = json.JSONDecoder(strict=False), re.compile(r"[\[{]"), 0
    while found := start.search(text, at):
        try:
            document, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise SlurmError(f"The JSON is damaged or cut short ({error}); save it again.") from None
        yield document
