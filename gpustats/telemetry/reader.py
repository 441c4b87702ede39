"""Reads every raw sample of a time range."""

import hashlib
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np

from gpustats.accounting.samples import Column, Metric, Samples
from gpustats.telemetry import dialects, partitions, screening
from gpustats.telemetry.client import Prometheus, PrometheusError, Series, TooMuch, Unanswered
from gpustats.telemetry.selectors import Filter

REPLY_BUDGET = 20_000_000  # bytes: about 700,000 samples
FIRST_STEP = 1200
SHORTEST_STEP = 10
TIMEOUT = 60
GROUPS = dialects.query_groups()


class Reply(NamedTuple):
    after: int
    until: int
    body: bytes


Pending = list[Future[list[Reply]]]


class Reader:
    """Fetches in the background, so that Prometheus works while we decode and store."""

    def __init__(self, server: Prometheus, label_filter: Filter, connections: int = 2) -> None:
        self.server, self.filter = server, label_filter
        self.pool = ThreadPoolExecutor(connections)
        self.steps = dict.fromkeys(range(len(GROUPS)), FIRST_STEP)
        self.longest_step = 24 * 3600
        self._unreadable: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    @property
    def fingerprint(self) -> str:
        """Stands for this server, tenant and filter."""
        identity = (self.server.url, self.server.session.headers.get("X-Scope-OrgID"), sorted(self.filter.matchers))
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]

    def request(self, after: int, until: int) -> Pending:
        return [self.pool.submit(self._fetch, group, after, until) for group in range(len(GROUPS))]

    def collect(self, pending: Pending) -> Samples:
        decoder = Decoder()
        try:
            while pending:
                for reply in pending.pop(0).result():
                    screened = screening.screen(self.server.decode(reply.body))
                    self._unreadable |= screened.reasons
                    decoder.add(screened.readable, reply.after, reply.until)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise PrometheusError(f"{self.server.url} did not answer with raw samples; check PROMETHEUS_URL.") from None
        return decoder.samples()

    def take_unreadable(self) -> dict[str, str]:
        """Returns the series that were left out since the last call, each with the reason."""
        reasons, self._unreadable = self._unreadable, {}
        return reasons

    def _fetch(self, group: int, after: int, until: int) -> list[Reply]:
        replies = []
        while after < until:
            step = min(self.steps[group], self.longest_step, until - after)
            # One second more, since servers differ on whether a range includes its start.
            form = {"query": f"{self.filter.select(GROUPS[group])}[{step + 1}s]", "time": str(after + step)}
            try:
                body = self.server.fetch("query", form | {"nocache": "1"}, TIMEOUT)
            except (TooMuch, Unanswered) as error:
                if step <= SHORTEST_STEP:
                    raise
                if isinstance(error, Unanswered):
                    self.server.query("vector(1)", 5)  # raises if it hangs on everything
                self.longest_step = max(step // 2, SHORTEST_STEP)
                continue
            replies.append(Reply(after, after + step, body))
            if step >= min(self.steps[group], FIRST_STEP):  # a short remainder is mostly labels, and misleads
                self.steps[group] = max(step * REPLY_BUDGET // len(body or b" "), 120)
            after += step
        return replies


class Decoder:
    """Gathers replies into arrays."""

    def __init__(self) -> None:
        self.known = dialects.Sources()
        self.parts: dict[Metric, list[Column]] = defaultdict(list)

    def add(self, result: list[Series], after: int, until: int) -> None:
        by_name: dict[str, list[Series]] = defaultdict(list)
        for series in partitions.with_own_activity(result):
            by_name[series["metric"].pop("__name__")].append(series)
        # Of a metric's samples at one moment the first valid one is used, so the preferred name goes first.
        for name in sorted(by_name, key=list(dialects.METRICS).index):
            metric, group = dialects.METRICS[name], by_name[name]
            values = [series["values"] for series in group]
            counts = list(map(len, values))
            flat = np.fromiter(map(float, chain.from_iterable(chain.from_iterable(values))), float, 2 * sum(counts))
            source = np.repeat(
                np.array([self.known.index(series["metric"], name) for series in group], np.int32), counts
            )
            time = np.rint(flat[::2] * 1000).astype(np.int64)
            value = (np.clip(flat[1::2], -1e30, 1e30) * dialects.SCALES[metric]).astype(np.float32)
            self.parts[metric].append(Column(source, time, value).where((time > after * 1000) & (time <= until * 1000)))

    def samples(self) -> Samples:
        columns = {metric: Column.join(self.parts.pop(metric)) for metric in list(self.parts)}
        first_seen, last_seen = np.full(len(self.known.sources), 2**62), np.zeros(len(self.known.sources), np.int64)
        for column in columns.values():
            np.minimum.at(first_seen, column.source, column.time)
            np.maximum.at(last_seen, column.source, column.time)
        sources = dialects.one_cluster_each(self.known.sources, first_seen.tolist(), last_seen.tolist())
        return Samples(dialects.unify(sources, last_seen.tolist()), columns)
