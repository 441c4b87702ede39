"""Label matchers, and the escaping that keeps users' text out of PromQL's syntax."""

import json
import re
import warnings
from dataclasses import dataclass
from typing import NamedTuple

MATCHER = re.compile(
    r"""\s*([a-zA-Z_][a-zA-Z0-9_]*)\s*(=~|!~|!=|=)\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)\s*(?:,|\Z)"""
)
ESCAPES = re.compile(r"""\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)""")
PLAIN_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'", "b": "\b", "f": "\f"}
# Prometheus's patterns are RE2's. Python checks their structure, and these are where the two differ.
RE2_ONLY = re.compile(r"(\\[pP](?:\{\w+\}|[CLMNPSZ])|\[:\w+:\])|(\\z)|\\.", re.S)
ESCAPE_OR_SET = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]", re.S)
PYTHON_ONLY = re.compile(r"\(\?(?![ims]*(-[ims]+)?:|[ims]+\)|P<[A-Za-z0-9_]+>).?|([*+?]|\{\d+,?\d*\})\+", re.S)
MOST_REPEATS = 1000


class Matcher(NamedTuple):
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
        return next((one.value for one in self.matchers if one[:2] == ("cluster", "=")), None)

    @property
    def suits_rules(self) -> bool:
        return all(one.label in ("cluster", "hpc_job") for one in self.matchers)

    def select(self, names: list[str], *more: Matcher) -> str:
        name = Matcher("__name__", "=", names[0]) if len(names) == 1 else Matcher("__name__", "=~", "|".join(names))
        return "{" + ",".join(map(str, (name, *more, *self.matchers))) + "}"


def literal(text: str) -> str:
    """A regular expression for exactly this text."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def for_cluster(name: str) -> Filter:
    if not name.isprintable():
        raise ValueError("it must be plain text")
    matcher = Matcher("cluster", "=", name)
    return Filter((matcher,), str(matcher))


def parse(text: str) -> Filter:
    text = text.strip()
    text = (text[1:-1] if text.startswith("{") and text.endswith("}") else text).strip(", \t")
    matchers, position = [], 0
    while position < len(text):
        found = MATCHER.match(text, position)
        if not found:
            raise ValueError(f'expected a matcher such as cluster="a" at {text[position:][:40]!r}')
        matchers.append(_checked(Matcher(found[1], found[2], _unquote(found[3]))))
        position = found.end()
    return Filter(tuple(matchers), text)


def _checked(matcher: Matcher) -> Matcher:
    if matcher.label == "__name__":
        raise ValueError("a filter cannot choose metric names")
    if re.search(r"[\ud800-\udfff]", matcher.value):
        raise ValueError(f"the value for {matcher.label} is not valid UTF-8")
    if "~" in matcher.operator:
        try:
            _check_pattern(matcher.value)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"the pattern for {matcher.label} is broken ({error})") from None
    return matcher


def _check_pattern(pattern: str) -> None:
    def plain(part: re.Match[str]) -> str:
        for escape in re.findall(r"\\.", part[0], re.S):
            if not escape.isascii() or escape[1] in "123456789NUZu" or (escape == r"\b" and part[0] != escape):
                raise re.error(f"Prometheus has no {escape}")
        return "x"

    pattern = RE2_ONLY.sub(lambda part: r"\d" if part[1] else r"\A" if part[2] else part[0], pattern)
    with warnings.catch_warnings(action="ignore"):  # about what later Pythons may make of it
        re.compile(pattern)
    bare = ESCAPE_OR_SET.sub(plain, pattern)
    if found := PYTHON_ONLY.search(bare):
        raise re.error(f"Prometheus has no {found[0]}")
    if any(int(count) > MOST_REPEATS for count in re.findall(r"\{(?:\d+,)?(\d+),?\}", bare)):
        raise re.error(f"Prometheus repeats {MOST_REPEATS} times at most")


def _unquote(quoted: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        if len(found[1]) > 1:
            return chr(int(found[1][1:], 16))
        if found[1] not in PLAIN_ESCAPES:
            raise ValueError(f"\\{found[1]} is no escape in PromQL; double the backslash")
        return PLAIN_ESCAPES[found[1]]

    return quoted[1:-1] if quoted[0] == "`" else ESCAPES.sub(unescape, quoted[1:-1])
