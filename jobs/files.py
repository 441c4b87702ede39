"""Reads records from a file, whichever way it was saved."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from itertools import chain
from typing import IO, Any

import charset_normalizer

from jobs import dates, runaways, sacct_text, slurm_json, table
from jobs.errors import SlurmError
from jobs.header import Header
from jobs.record import MAX_SHOWN_MESSAGES, Record, Report
from jobs.spool import Spool

JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
OPENING_BRACKET = re.compile(r"[\[{]")
MAX_JSON_CHARACTERS = 250_000_000
MAX_GZIP_LAYERS = 3
GZIP_SIGNATURE = b"\x1f\x8b"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx or any other zip archive, and .xls
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
ENCODING_SAMPLE_BYTES = 256


def read(file: IO[bytes], zone: tzinfo, report: Report, order: dates.Order | None = None) -> Iterator[Record]:
    """Yields the file's records, with runaway jobs marked. Raises SlurmError if it cannot be read to its end."""
    with opened(file) as text:
        for record in _with_seen_at(_records(text, zone, report, order)):
            runaways.mark(record)
            if record.is_runaway:
                report.runaways += 1
                if report.runaways < MAX_SHOWN_MESSAGES:
                    report.note(runaways.explain(record))
            yield record


@contextmanager
def opened(file: IO[bytes]) -> Iterator[IO[str]]:
    """Gives the file's text, unpacked and decoded."""
    try:
        yield _as_text(_unpacked(file))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SlurmError(f"The compressed file is damaged ({error})", "copy it again") from None
    except MemoryError:
        raise SlurmError("The input does not fit in memory", f"split it, or make it with {table.COMMAND}") from None


def _unpacked(file: Any) -> Any:
    layers = 0
    while file.peek(2).startswith(GZIP_SIGNATURE):
        layers += 1
        if layers > MAX_GZIP_LAYERS:
            raise SlurmError(f"The input is compressed more than {MAX_GZIP_LAYERS} times over", "unpack it first")
        file = gzip.GzipFile(fileobj=file, mode="rb")
    if file.peek(4).startswith(WORKBOOK_SIGNATURES):
        raise SlurmError("The input is a workbook or a zip archive", "save it as CSV, or unpack it")
    return file


def _as_text(file: Any) -> IO[str]:
    sample = file.peek(ENCODING_SAMPLE_BYTES)[:ENCODING_SAMPLE_BYTES]
    guess = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS).best()
    if guess and guess.encoding.startswith("utf_16"):
        return io.TextIOWrapper(file, guess.encoding, errors="replace")
    # A guess reads UTF-8 with a euro sign, or one bad byte, as cp1252; so only bytes that are not UTF-8 are read so.
    return io.TextIOWrapper(file, "utf-8", errors="jobs.cp1252")


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("jobs.cp1252", _as_cp1252)


def _records(text: IO[str], zone: tzinfo, report: Report, order: dates.Order | None) -> Iterator[Record]:
    """Returns the records of JSON or of sacct's text, whichever starts first."""
    head: list[str] = []
    while len(head) < table.MAX_TITLE_LINES and (line := _next_line(text)):
        if JSON_START.match(line):
            # The blank lines keep the line numbers in the decoder's errors true.
            start = "\n" * len(head) + line
            return _from_json(_whole_json(start, text), report)
        head.append(line)
        if _is_too_long(line) or Header.of(line):
            break
    remaining_lines = iter(partial(_next_line, text), "")
    lines = chain(head, remaining_lines)
    return sacct_text.records(_within_limit(lines), zone, report, order)


def _next_line(text: IO[str]) -> str:
    """Returns the next line, or only the start of one that is too long."""
    return text.readline(table.MAX_LINE_CHARACTERS + 2).lstrip("\ufeff")


def _is_too_long(line: str) -> bool:
    return len(line) > table.MAX_LINE_CHARACTERS


def _within_limit(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if _is_too_long(line):
            raise SlurmError(
                f"Line {number} is longer than the limit of {table.MAX_LINE_CHARACTERS:,} characters",
                f"remove it, or make the file with {table.COMMAND}",
            )
        yield line


def _whole_json(start: str, text: IO[str]) -> str:
    chunks = [start]
    length = len(start)
    while chunk := text.read(1 << 20):
        length += len(chunk)
        if length > MAX_JSON_CHARACTERS:
            raise SlurmError(
                f"The JSON is longer than the limit of {MAX_JSON_CHARACTERS:,} characters",
                f"ask Slurm for shorter ranges of time, or use {table.COMMAND}",
            )
        chunks.append(chunk)
    return "".join(chunks)


def _with_seen_at(records: Iterable[Record]) -> Iterator[Record]:
    """Gives the latest time in the file to each unfinished run that does not show when it was seen."""
    latest = 0
    with Spool[Record]() as undated:
        for record in records:
            latest = max(latest, record.latest)
            if record.seen_at:
                yield record
            else:
                undated.add(record)
        for record in undated:
            record.seen_at = latest
            yield record


def _from_json(text: str, report: Report) -> Iterator[Record]:
    for document in documents(text):
        reply = _as_reply(document)
        faults = "; ".join(error.words for error in slurm_json.errors(reply))
        if faults and not reply.get("jobs"):
            raise SlurmError(f"This reply holds no jobs, only Slurm's error ({faults})", "fix that and ask again")
        if not isinstance(reply.get("jobs"), list):
            raise SlurmError("This JSON has no list of jobs", "use `sacct --json`, `squeue --json` or a /jobs reply")
        if faults:
            report.note(f"Slurm reported an error, so jobs may be missing: {faults}.")
        yield from slurm_json.records(reply, report)


def _as_reply(document: Any) -> Any:
    """Puts jobs that were picked out of a reply, as with jq, back into one."""
    if isinstance(document, list):
        return {"jobs": document}
    if "job_id" in document:
        return {"jobs": [document]}
    return document


def documents(text: str) -> Iterator[Any]:
    """Yields each JSON document, as replies may have been appended to one file."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while opening := OPENING_BRACKET.search(text, position):
        try:
            document, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            raise SlurmError(f"The JSON is damaged or cut short ({error})", "save it again") from None
        yield document
