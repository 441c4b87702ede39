"""Reads `.env`. It may be shared with the dashboard, so only the lines meant for us have to make sense."""

import codecs
import io
import re
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from gpustats.lib.errors import UserError

OUR_NAME = re.compile(
    r"\s*(export\s+)?(?P<name>(GPUSTATS_|GPU_METRICS_|PROMETHEUS_|SLURM_|REDIS_|NEXT_PUBLIC_ENABLE_)\w*)", re.I
)
# Node, which the original runs on, also takes NAME="a="b"" and NAME=`a="b"`.
NODE_QUOTES = re.compile(
    r"""
    ^(?P<name>[^=#\n]+)=[ \t]*
    (?: "(?P<quoted>[^\\#\n]*"[^\\#\n]*)" | `(?P<backticked>[^`\n]*)` )
    [ \t]*(?:\#.*)?$
    """,
    re.MULTILINE | re.VERBOSE,
)
TYPOGRAPHIC_QUOTES = ("\u201c", "\u2018")


def read(file: Path) -> dict[str, str]:
    """Returns the file's values by name, or none if there is no file."""
    if not file.is_file():
        return {}
    text = NODE_QUOTES.sub(_requote, _text_of(file))
    readable = []
    for entry in parse_stream(io.StringIO(text)):
        _check(entry, file)
        if not entry.error:
            readable.append(entry.original.string)
    values = dotenv_values(stream=io.StringIO("".join(readable)))
    return {name: value or "" for name, value in values.items()}


def _text_of(file: Path) -> str:
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    # Not charset-normalizer, which takes a short UTF-8 file with a token and a € in it for cp1252.
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", "replace")
    text = text.replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
    return "\n".join(text.splitlines())


def _requote(match: re.Match[str]) -> str:
    """Rewrites a line in Node's quotes with single ones, which python-dotenv reads."""
    value = match["quoted"] or match["backticked"] or ""
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{match['name']}='{escaped}'"


def _check(entry: Binding, file: Path) -> None:
    """Raises UserError if a setting of ours would be skipped or misread."""
    name = _our_name(entry)
    if not name:
        return
    line = _line_number(entry)
    if entry.error or entry.value is None or entry.key != str(entry.key).upper():
        problem = f"Cannot read {name}: line {line} of {file} is not NAME=value"
        raise UserError(f"{problem}, with the name in capitals and quotes closed.")
    if entry.value.startswith(TYPOGRAPHIC_QUOTES):
        raise UserError(f"{entry.key}, on line {line} of {file}, has typographic quotes", "use straight ones")


def _our_name(entry: Binding) -> str | None:
    written = entry.original.string
    # Another program's unclosed quote may swallow a line of ours.
    lines = written.splitlines() if entry.error else [written]
    for line in lines:
        if match := OUR_NAME.match(line):
            return match["name"]
    return None


def _line_number(entry: Binding) -> int:
    """Returns the line that an entry's text is on. python-dotenv counts from the blank lines before it."""
    written = entry.original.string
    leading_space = written.removesuffix(written.lstrip())
    return entry.original.line + leading_space.count("\n")
