"""Query parameters, as the API, the pages and the terminal all read them."""

import base64
import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from datetime import date
from functools import cache
from typing import Any, NamedTuple

import orjson
from django.utils.datastructures import MultiValueDict
from rest_framework import serializers

from gpustats.accounting.findings.kinds import TITLES
from gpustats.config.environment import boolean, items
from gpustats.ledger import job_search
from gpustats.ledger.usage.grouping import KEYS
from gpustats.lib import times

LONGEST_TEXT_CHARACTERS = 300
MOST_VALUES = 100  # of one parameter
MOST_WARNINGS = 10
LARGEST_PAGE = 1000
LARGEST_SQL_INTEGER = 2**63 - 1


class Text(serializers.CharField):
    """Text, or whatever `parse` makes of it; that raises ValueError to refuse."""

    def __init__(self, help_text: str, parse: Callable[[str], Any] = str, **options: Any) -> None:
        options.setdefault("required", False)
        options.setdefault("max_length", LONGEST_TEXT_CHARACTERS)
        super().__init__(help_text=help_text, **options)
        self.parse = parse

    def run_validation(self, data: Any = serializers.empty) -> Any:
        text = super().run_validation(data)
        try:
            return self.parse(text)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class Repeatable(serializers.ListField):
    """A filter that may be given several times. Its value is a `job_search.Choice`."""

    def __init__(self, child: serializers.Field[Any, Any, Any, Any]) -> None:
        super().__init__(child=child, required=False, help_text=f"{child.help_text}. Repeat it for several")

    def to_internal_value(self, data: list[Any]) -> Any:
        if len(data) > MOST_VALUES:
            raise serializers.ValidationError(f"It can be given at most {MOST_VALUES} times")
        values = tuple(self.child.run_validation(text) for text in data)
        return values[0] if len(values) == 1 else values


class Params(serializers.Serializer[Any]):
    @classmethod
    def read(cls, query: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the parsed values, or raises ValidationError."""
        reader = _shared(cls)
        data = {}
        for name, values in given(query).items():
            data[name] = values if isinstance(reader.fields.get(name), Repeatable) else values[-1]
        return dict(reader.run_validation(data))

    @classmethod
    def warnings(cls, query: Mapping[str, Any], also_known: Collection[str] = ()) -> list[str]:
        """Returns a sentence for each parameter that `read` ignores, wholly or in part."""
        known = _shared(cls).fields
        sentences = []
        for name, values in given(query).items():
            if name not in known and name not in also_known:
                sentences.append(_unknown(name, [*known, *also_known]))
            elif len(set(values)) > 1 and not isinstance(known.get(name), Repeatable):
                sentences.append(f"The parameter {name!r} takes one value, so only the last was used.")
            if len(sentences) == MOST_WARNINGS:
                break
        return sentences


def given(query: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns each parameter's values. A blank one was not given, as in a submitted form."""
    values_by_name = {}
    for name in query:
        values = query.getlist(name) if isinstance(query, MultiValueDict) else [query[name]]
        if filled := [value.strip() for value in values if value.strip()]:
            values_by_name[name] = filled
    return values_by_name


def _unknown(name: str, known: list[str]) -> str:
    name = name[:40]
    sentence = f"The parameter {name!r} is unknown, and was ignored."
    if alike := difflib.get_close_matches(name.lower(), known, n=1):
        return f"{sentence} Did you mean {alike[0]!r}?"
    return sentence


@cache
def _shared(params: type[Params]) -> Params:
    """Returns the class's only instance. Building one costs more than a small query, and validating keeps no state."""
    return params()


def job_id() -> Text:
    return Text("A Slurm job id: 123, 123_4 or 123+1", job_search.clean_job_id)


class ClusterParams(Params):
    cluster = Text("One cluster")


class RangeParams(ClusterParams):
    to = Text("The range's end; a date includes that day", lambda text: times.parse(text, end=True), source="end")

    def get_fields(self) -> dict[str, Any]:
        start = Text("A date, an ISO time, or an age such as 7d", times.parse, source="start")
        return {"from": start} | super().get_fields()  # a keyword, so it cannot be an attribute

    def to_internal_value(self, data: dict[str, Any]) -> Any:
        asked = super().to_internal_value(data)
        start = asked.get("start", 0)
        end = asked.get("end", times.LATEST)
        # A date in `to` ends at the very moment when the next day starts.
        is_next_day = "start" in asked and start == end and _is_date(data.get("to", ""))
        if start > end or is_next_day:
            raise serializers.ValidationError({"from": ["It is later than `to`"]})
        return asked


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


def owner(text: str) -> str:
    """Returns a name, where - stands for none."""
    return "" if text == "-" else text


def _states(text: str) -> str:
    return ",".join(items(text)) or text


class FilterParams(RangeParams):
    cluster = Repeatable(Text("A cluster"))  # type: ignore[assignment]
    job_id = Repeatable(job_id())
    user = Repeatable(Text("A Slurm user, or - for none", owner))
    account = Repeatable(Text("A Slurm account, or - for none", owner))
    partition = Repeatable(Text("A partition, or - for none", owner))
    qos = Repeatable(Text("A QOS, or - for none", owner))
    model = Repeatable(Text("A GPU model, or - for none", owner))
    state = Repeatable(Text("Slurm states, separated by commas", _states))
    node = Repeatable(Text("A node that the job ran on"))
    underutilized = Text("true or false", boolean)
    running = Text("true or false", boolean)
    finding = Repeatable(serializers.ChoiceField(["any", *TITLES], help_text="Jobs with this finding"))
    search = Text("Words to find in the id, name, user, account or nodes")
    array = serializers.IntegerField(
        min_value=0, max_value=LARGEST_SQL_INTEGER, required=False, help_text="The tasks of the array with this id"
    )


class FormatParams(Params):
    format = serializers.ChoiceField(["json", "csv"], required=False)
    spreadsheet = Text("true gives a CSV a byte-order mark, and a name with its range and filters", boolean)


class UsageParams(FilterParams, FormatParams):
    by = serializers.ChoiceField([*KEYS, "department"], default="account")
    limit = serializers.IntegerField(min_value=1, max_value=LARGEST_PAGE, required=False, help_text="Jobs a page")
    offset = serializers.IntegerField(
        min_value=0, max_value=LARGEST_SQL_INTEGER, required=False, help_text="From a `next` link"
    )


class CapacityParams(RangeParams, FormatParams):
    model = Text("A GPU model, or - for none", owner)
    by = serializers.ChoiceField(["model"], required=False, help_text="A row for each model, in place of each time")


def to_filter(asked: Mapping[str, Any]) -> job_search.JobFilter:
    values = {field.name: asked.get(field.name) for field in fields(job_search.JobFilter)}
    return job_search.JobFilter(**values)


def _ordering(text: str) -> str:
    """Returns the ordering as job_search spells it, whatever its case and underscores."""
    sign = "-" if text.startswith("-") else ""
    wanted = text.removeprefix("-").replace("_", "").lower()
    for name in job_search.ORDERINGS:
        if name.lower() == wanted:
            return sign + name
    raise ValueError(f"It must be one of {', '.join(job_search.ORDERINGS)}, with - before it for descending")


class Cursor(NamedTuple):
    """The last job of a page, after which the next page starts."""

    ordering: str
    rank: Any  # the job's value in that ordering
    our_id: int

    def encode(self) -> str:
        return base64.urlsafe_b64encode(orjson.dumps(list(self))).decode().rstrip("=")

    def fits_database(self) -> bool:
        if not isinstance(self.our_id, int) or not 0 < self.our_id <= LARGEST_SQL_INTEGER:
            return False
        if self.ordering.lstrip("-") in job_search.TEXT_ORDERINGS:
            return isinstance(self.rank, str) and "\0" not in self.rank
        return isinstance(self.rank, int | float) and abs(self.rank) <= LARGEST_SQL_INTEGER


def _cursor(text: str) -> Cursor:
    try:
        cursor = Cursor(*orjson.loads(base64.urlsafe_b64decode(text + "==")))
        if cursor.fits_database():
            return cursor
    except (ValueError, TypeError, AttributeError):
        pass
    raise ValueError("It is not from a `next` link")


def ordering(**options: Any) -> Text:
    return Text(f"One of {', '.join(job_search.ORDERINGS)}; - before it reverses", _ordering, **options)


class ListParams(FilterParams, FormatParams):
    ordering = ordering(default="-start")
    limit = serializers.IntegerField(min_value=1, max_value=LARGEST_PAGE, default=100)
    cursor = Text("From a `next` link", _cursor, max_length=None)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "cursor" in attrs and attrs["cursor"].ordering != attrs["ordering"]:
            raise serializers.ValidationError({"cursor": "It belongs to another ordering"})
        return attrs
