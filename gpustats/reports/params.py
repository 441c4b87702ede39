"""Query parameters, as the API, the pages and the terminal all read them."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import orjson
from rest_framework import serializers

from gpustats.accounting.findings.kinds import TITLES
from gpustats.config.environment import boolean, items
from gpustats.ledger import job_search
from gpustats.ledger.usage.grouping import KEYS
from gpustats.lib import times

LONGEST_TEXT_CHARACTERS = 300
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


class Params(serializers.Serializer[Any]):
    @classmethod
    def read(cls, query: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the parsed values, or raises ValidationError. An empty one was not given, as in a submitted form."""
        given = {name: value for name, value in query.items() if value != ""}
        return dict(_shared(cls).run_validation(given))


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

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("start", 0) > attrs.get("end", times.LATEST):
            raise serializers.ValidationError({"from": "It is later than `to`"})
        return attrs


def _owner(text: str) -> str:
    return "" if text == "-" else text


def _states(text: str) -> str:
    return ",".join(items(text)) or text


class FilterParams(RangeParams):
    job_id = job_id()
    user = Text("A Slurm user, or - for none", _owner)
    account = Text("A Slurm account, or - for none", _owner)
    partition = Text("A partition, or - for none", _owner)
    qos = Text("A QOS, or - for none", _owner)
    model = Text("A GPU model, or - for none", _owner)
    state = Text("Slurm states, separated by commas", _states)
    node = Text("A node that the job ran on")
    underutilized = Text("true or false", boolean)
    running = Text("true or false", boolean)
    finding = serializers.ChoiceField(["any", *TITLES], required=False, help_text="Jobs with this finding")
    search = Text("Words to find in the id, name, user, account or nodes")
    format = serializers.ChoiceField(["json", "csv"], required=False)


class UsageParams(FilterParams):
    by = serializers.ChoiceField(list(KEYS), default="account")


class CapacityParams(RangeParams):
    format = serializers.ChoiceField(["json", "csv"], required=False)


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


class ListParams(FilterParams):
    ordering = Text(f"One of {', '.join(job_search.ORDERINGS)}; - before it reverses", _ordering, default="-start")
    limit = serializers.IntegerField(min_value=1, max_value=LARGEST_PAGE, default=100)
    cursor = Text("From a `next` link", _cursor, max_length=None)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "cursor" in attrs and attrs["cursor"].ordering != attrs["ordering"]:
            raise serializers.ValidationError({"cursor": "It belongs to another ordering"})
        return super().validate(attrs)
