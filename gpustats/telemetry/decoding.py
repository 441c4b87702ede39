"""Turns replies of raw samples into arrays.

A reply is cut into the text of each series' labels and samples. Labels are parsed once for all the metrics that carry
them, and a metric's samples as one flat list of numbers, with no pair or string made for each.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import filterfalse

import msgspec
import numpy as np
import orjson

from gpustats.accounting.samples import Column, Floats, Metric, Samples
from gpustats.telemetry import dialects, partitions, screening
from gpustats.telemetry.client import Series

# Within a JSON string every quote is escaped, so no label's text can pass for the name.
NAME = re.compile(rb'"__name__"(?<!\\"__name__")\s*:\s*"([^"]*)"')
NO_SAMPLES = re.compile(rb"null|\[\s*\]")
ABSENT = msgspec.Raw(b"null")
NOT_IN_JSON = b"\0"
BYTES_AT_ONCE = 100_000  # of samples, so that their Python numbers stay in the processor's cache


class NotAReply(Exception):
    """The text is not the result of a query."""


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = ABSENT
    histograms: msgspec.Raw = ABSENT


class RawData(msgspec.Struct):
    result: list[RawSeries] | None


class RawReply(msgspec.Struct):
    data: RawData


@dataclass
class NamedSeries:
    """One reply's series of one metric name, as parallel lists."""

    sources: list[int] = field(default_factory=list)
    samples: list[bytes] = field(default_factory=list)  # as JSON


class Decoder:
    """Gathers replies into arrays."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}  # the series that were left out, each with the reason
        self._known = dialects.Sources()
        self._source_by_labels: dict[bytes, int] = {}  # by their JSON without the name
        self._parts: dict[Metric, list[Column]] = defaultdict(list)

    def add(self, reply: bytes, after: int, until: int) -> None:
        """Keeps a reply's samples between two times. Raises a ValueError or KeyError if it holds no raw samples."""
        by_name: dict[bytes, NamedSeries] = defaultdict(NamedSeries)
        unusual = self._sort(_cut(reply), by_name)
        for series in self._made_usual(unusual):
            name = series["metric"]["__name__"]
            named = by_name[name.encode()]
            named.sources.append(self._add_source(series["metric"]))
            named.samples.append(orjson.dumps(series["values"]))

        # Of a metric's samples at one moment the first valid one is used, so the preferred name goes first.
        for name in sorted(map(bytes.decode, by_name), key=list(dialects.METRICS).index):
            metric = dialects.METRICS[name]
            column = _column(metric, by_name[name.encode()])
            is_in_range = (column.time > after * 1000) & (column.time <= until * 1000)
            self._parts[metric].append(column.where(is_in_range))

    def _sort(self, result: list[RawSeries], by_name: dict[bytes, NamedSeries]) -> list[RawSeries]:
        """Puts each series under its name, and returns those that cannot be taken as they are."""
        unusual = []
        for series, name, key in zip(result, *_names_and_keys(result), strict=True):
            source = self._source_by_labels.get(key)
            if source is None:
                labels = _parse(series.metric)
                if screening.is_storable(labels) and not partitions.is_partition(labels):
                    source = self._source_by_labels[key] = self._add_source(labels)
            if source is None or series.values is ABSENT or series.histograms is not ABSENT:
                unusual.append(series)
            else:
                named = by_name[name]
                named.sources.append(source)
                named.samples.append(bytes(series.values))
        return unusual

    def _made_usual(self, unusual: list[RawSeries]) -> list[Series]:
        """Leaves out what cannot be stored, and gives partitions their activity."""
        result = []
        for series in unusual:
            parts = msgspec.structs.asdict(series)
            result.append({name: _parse(text) for name, text in parts.items() if text is not ABSENT})
        screened = screening.screen(result)
        self.unreadable |= screened.reasons
        return partitions.with_own_activity(screened.readable)

    def _add_source(self, labels: dict[str, str]) -> int:
        name = labels.pop("__name__")
        return self._known.index(labels, name)

    def samples(self) -> Samples:
        """Returns all that was added, with one description for each card."""
        columns = {metric: Column.join(self._parts.pop(metric)) for metric in list(self._parts)}
        first_seen = np.full(len(self._known.sources), 2**62)
        last_seen = np.zeros(len(self._known.sources), np.int64)
        for column in columns.values():
            np.minimum.at(first_seen, column.source, column.time)
            np.maximum.at(last_seen, column.source, column.time)
        sources = dialects.one_cluster_each(self._known.sources, first_seen.tolist(), last_seen.tolist())
        return Samples(dialects.unify(sources, last_seen.tolist()), columns)


def _cut(reply: bytes) -> list[RawSeries]:
    try:
        return msgspec.json.decode(reply, type=RawReply).data.result or []
    except msgspec.DecodeError:
        raise NotAReply from None


def _names_and_keys(result: list[RawSeries]) -> tuple[list[bytes], list[bytes]]:
    """Returns each series' name, and the text of its other labels. One search of all is quicker than one of each."""
    pieces = NAME.split(NOT_IN_JSON.join([series.metric for series in result]))
    keys = b"".join(pieces[0::2]).split(NOT_IN_JSON)
    return pieces[1::2], keys if result else []


def _parse(text: msgspec.Raw) -> Series:
    parsed: Series = orjson.loads(str(text, errors="replace"))
    return parsed


def _column(metric: Metric, named: NamedSeries) -> Column:
    counts = np.maximum(np.array([samples.count(b"[") for samples in named.samples]) - 1, 0)
    # An empty series would leave two commas in a row.
    texts = named.samples if counts.all() else list(filterfalse(NO_SAMPLES.fullmatch, named.samples))
    at_once = max(BYTES_AT_ONCE * len(texts) // max(sum(map(len, texts)), 1), 1)
    numbers = [_numbers(texts[first : first + at_once]) for first in range(0, len(texts), at_once)]
    seconds, values = np.concatenate([[], *numbers]).reshape(counts.sum(), 2).T
    values = np.clip(values, -1e30, 1e30)  # so that they fit a float32
    return Column(
        source=np.repeat(np.array(named.sources, np.int32), counts),
        time=np.rint(seconds * 1000).astype(np.int64),
        value=(values * dialects.SCALES[metric]).astype(np.float32),
    )


def _numbers(samples: list[bytes]) -> Floats:
    """Returns the times and values of some lists of samples, in turn."""
    flat = b",".join(samples).translate(None, b'[]"')
    try:
        numbers = msgspec.json.decode(b"[%b]" % flat, type=list[float])
    except msgspec.DecodeError:  # NaN and Inf, which JSON lacks
        numbers = list(map(float, flat.split(b",")))
    return np.fromiter(numbers, float, len(numbers))
