"""Reads a piece of a file that someone else names and writes, and makes its text safe to show."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

# Control characters but for the tab and the newline, and those that reverse the direction of text.
UNSAFE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
REST_OF_CHARACTER = re.compile(rb"[\x80-\xbf]{0,3}")  # in UTF-8
REST_OF_LINE = re.compile(rb"[^\n]{0,1000}\n(?=.)", re.DOTALL)


class Piece(TypedDict):
    text: str
    offset: int  # in bytes: where the next piece begins
    size: int


@contextmanager
def pinned(path: str) -> Iterator[str]:
    """Yields a link that keeps leading to the file that a path leads to now, however the path is changed.

    The file is not opened for reading yet, so a FIFO does not block and a device is not touched.
    """
    descriptor = os.open(path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def read_piece(path: str, offset: int | None, most_bytes: int) -> Piece:
    """Reads a regular file from an offset, or its end if there is none. Only whole characters are given.

    An offset past the end means that the file has been begun again, so the next piece is at 0.
    """
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        start = max(size - most_bytes, 0) if offset is None else offset
        if start > size:
            return {"text": "", "offset": 0, "size": size}
        content = os.pread(file.fileno(), min(most_bytes, size - start), start)
    end = start + len(content)
    if start:
        cut_line = REST_OF_LINE.match(content) if offset is None else None
        if cut := cut_line or REST_OF_CHARACTER.match(content):
            content = content[cut.end() :]
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(content)
    unfinished, _ = decoder.getstate()
    return {"text": text, "offset": end - len(unfinished), "size": size}


def readable(text: str) -> str:
    """Returns text with its control characters spelled out, and with only the last state of each progress bar."""
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
    return UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], "\n".join(lines))
