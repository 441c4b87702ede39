"""Label matchers, and the escaping that keeps users' text out of PromQL's syntax."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

import re2

QUOTED = r""" "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' | `[^`]*` """
MATCHER = re.compile(
    rf"""
    \s* (?P<label> [a-zA-Z_][a-zA-Z0-9_]* )
    \s* (?P<operator> =~ | !~ | != | = )
    \s* (?P<quoted> {QUOTED} )
    \s* (?: , | \Z )
    """,
    re.VERBOSE,
)
ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)")
PLAIN_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'", "b": "\b", "f": "\f"}
UNICODE_CLASS = re.compile(r"\\[pP](\{[A-Za-z_]+\}|[CLMNPSZ])")


class Matcher(NamedTuple):
    """The name of this class and of its fields are stored, as part of `Reader.fingerprint`."""

    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        quoted = json.dumps(self.value, ensure_ascii=False).replace("\ufffd", r"\ufffd")  # PromQL refuses it bare
        return f"{self.label}{self.operator}{quoted}"


@dataclass(frozen=True)
class Filter:
    """A site's choice of series. `text` is how they wrote it."""

    matchers: tuple[Matcher, ...] = ()
    text: str = ""

    @property
    def cluster(self) -> str | None:
        """The one cluster label that it chooses, if it does."""
        for matcher in self.matchers:
            if matcher.label == "cluster" and matcher.operator == "=":
                return matcher.value
        return None

    @property
    def suits_rules(self) -> bool:
        """Whether it uses only labels that the recording rules keep."""
        return all(matcher.label in ("cluster", "hpc_job") for matcher in self.matchers)

    def select(self, metric_names: list[str], *more: Matcher) -> str:
        """Returns the PromQL selector of these metrics' series that pass the filter."""
        operator = "=" if len(metric_names) == 1 else "=~"
        by_name = Matcher("__name__", operator, "|".join(metric_names))
        return selector(by_name, *more, *self.matchers)


def selector(*matchers: Matcher) -> str:
    return "{" + ",".join(map(str, matchers)) + "}"


def literal(text: str) -> str:
    """Returns a regular expression for exactly this text."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def for_cluster(name: str) -> Filter:
    if not name.isprintable():
        raise ValueError("it must be plain text")
    matcher = Matcher("cluster", "=", name)
    return Filter((matcher,), str(matcher))


def parse(text: str) -> Filter:
    """Reads matchers as PromQL writes them, with or without braces. Raises ValueError with the cause."""
    text = text.strip()
    if text.startswith("{") and text.endswith("}"):
        text = text[1:-1]
    text = text.strip(", \t")

    matchers = []
    position = 0
    while position < len(text):
        match = MATCHER.match(text, position)
        if not match:
            raise ValueError(f'expected a matcher such as cluster="a" at {text[position:][:40]!r}')
        matcher = Matcher(match["label"], match["operator"], _unquote(match["quoted"]))
        _check(matcher)
        matchers.append(matcher)
        position = match.end()
    return Filter(tuple(matchers), text)


def _check(matcher: Matcher) -> None:
    if matcher.label == "__name__":
        raise ValueError("a filter cannot choose metric names")
    if re.search(r"[\ud800-\udfff]", matcher.value):
        raise ValueError(f"the value for {matcher.label} is not valid UTF-8")
    if "~" in matcher.operator and (fault := _pattern_fault(matcher.value)):
        raise ValueError(f"the pattern for {matcher.label} is broken ({fault})")


def _pattern_fault(pattern: str) -> str:
    """Returns why Prometheus would refuse a pattern, or "". Its RE2 is Go's, which differs in two ways."""
    if "C" in ESCAPE.findall(pattern):
        return r"Prometheus has no \C"
    # Which Unicode classes there are depends on the Go that built Prometheus, so those are left to it.
    pattern = UNICODE_CLASS.sub(r"\\d", pattern)

    options = re2.Options()
    options.log_errors = False  # or it writes to stderr
    try:
        re2.compile(pattern, options)
        re2.compile(f"^(?:{pattern})$", options)  # as Prometheus anchors it
    except re2.error as error:
        message: bytes = error.args[0]
        return message.decode(errors="replace")
    return ""


def _unquote(quoted: str) -> str:
    text = quoted[1:-1]
    if quoted.startswith("`"):
        return text
    return ESCAPE.sub(_unescape, text)


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    if len(escape) > 1:  # x or u, and hexadecimal digits
        return chr(int(escape[1:], 16))
    if escape not in PLAIN_ESCAPES:
        raise ValueError(f"\\{escape} is no escape in PromQL; double the backslash")
    return PLAIN_ESCAPES[escape]
