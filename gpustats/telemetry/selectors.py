"""Label matchers, and the escaping that keeps users' text out of PromQL's syntax."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

MATCHER = re.compile(
    r"""\s*([a-zA-Z_][a-zA-Z0-9_]*)\s*(=~|!~|!=|=)\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)\s*(?:,|\Z)"""
)
ESCAPES = re.compile(r"""\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)""")
PLAIN_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f"{self.label}{self.operator}{json.dumps(self.value, ensure_ascii=False)}"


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
            re.compile(re.sub(r"\\[pP](\{\w+\}|\w)|\\z|\[:\w+:\]", "x", matcher.value))  # RE2 has these; Python not
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"the pattern for {matcher.label} is broken ({error})") from None
    return matcher


def _unquote(quoted: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        if len(found[1]) > 1:
            return chr(int(found[1][1:], 16))
        if found[1] not in PLAIN_ESCAPES:
            raise ValueError(f"\\{found[1]} is no escape in PromQL; double the backslash")
        return PLAIN_ESCAPES[found[1]]

    return quoted[1:-1] if quoted[0] == "`" else ESCAPES.sub(unescape, quoted[1:-1])
