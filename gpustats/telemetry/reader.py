"""Reads every raw sample of a time range."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import NamedTuple, Self

from gpustats.accounting.samples import Samples
from gpustats.telemetry import dialects
from gpustats.telemetry.client import Prometheus, PrometheusError, TooMuch, Unanswered
from gpustats.telemetry.decoding import Decoder, NotAReply
from gpustats.telemetry.selectors import Filter, Matcher, literal

TARGET_REPLY_BYTES = 20_000_000  # about 700,000 samples
# A step is the time that one query covers.
FIRST_STEP_SECONDS = 1200
MIN_PLANNED_STEP_SECONDS = 120
MIN_STEP_SECONDS = 10  # after refusals
MAX_STEP_SECONDS = 24 * 3600
TIMEOUT_SECONDS = 60
PING_TIMEOUT_SECONDS = 5
GROUPS = dialects.query_groups()


class Reply(NamedTuple):
    after: int
    until: int
    body: bytes


Pending = list[Future[list[Reply]]]


class Reader:
    """Fetches in the background, so that Prometheus works while we decode and store."""

    def __init__(self, server: Prometheus, label_filter: Filter, connections: int = 2) -> None:
        self.server = server
        self.filter = label_filter
        self.pool = ThreadPoolExecutor(connections)
        self.steps = [FIRST_STEP_SECONDS] * len(GROUPS)
        self.longest_step = MAX_STEP_SECONDS
        self._unreadable: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    @property
    def fingerprint(self) -> str:
        """A hash of this server, tenant and filter. It is stored in `Hour.sources`, so it must never change."""
        tenant = self.server.session.headers.get("X-Scope-OrgID")
        identity = (self.server.url, tenant, sorted(self.filter.matchers))
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]

    def request(self, after: int, until: int, instances: Sequence[str] = ()) -> Pending:
        """Starts to fetch the samples of a range, for `collect`. They are of some exporters, or else of all."""
        only = [Matcher("instance", "=~", "|".join(map(literal, instances)))] if instances else []
        selectors = [self.filter.select(names, *only) for names in GROUPS]
        return [self.pool.submit(self._fetch, group, text, after, until) for group, text in enumerate(selectors)]

    def collect(self, pending: Pending) -> Samples:
        """Waits for the replies and decodes them. Empties `pending` as it goes, to free their memory."""
        decoder = Decoder()
        try:
            while pending:
                for reply in pending.pop(0).result():
                    decoder.add(reply.body, reply.after, reply.until)
        except NotAReply:
            raise self.server.not_prometheus() from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise PrometheusError(
                f"{self.server.url} did not answer with raw samples", "check PROMETHEUS_URL"
            ) from None
        self.note_unreadable(decoder.unreadable)
        return decoder.samples()

    def note_unreadable(self, reasons: dict[str, str]) -> None:
        self._unreadable |= reasons

    def take_unreadable(self) -> dict[str, str]:
        """Returns the series that were left out since the last call, each with the reason."""
        reasons, self._unreadable = self._unreadable, {}
        return reasons

    def _fetch(self, group: int, selector: str, after: int, until: int) -> list[Reply]:
        replies = []
        while after < until:
            step = min(self.steps[group], self.longest_step, until - after)
            try:
                reply = self._fetch_step(selector, after, step)
            except (TooMuch, Unanswered) as error:
                if step <= MIN_STEP_SECONDS:
                    raise
                if isinstance(error, Unanswered):
                    self.server.ping(PING_TIMEOUT_SECONDS)  # raises if it hangs on everything
                self.longest_step = max(step // 2, MIN_STEP_SECONDS)
                continue
            replies.append(reply)
            self._plan_next_step(group, step, len(reply.body))
            after = reply.until
        return replies

    def _fetch_step(self, selector: str, after: int, step: int) -> Reply:
        until = after + step
        # One second more, since servers differ on whether a range includes its start.
        query = f"{selector}[{step + 1}s]"
        body = self.server.fetch("query", {"query": query, "time": str(until), "nocache": "1"}, TIMEOUT_SECONDS)
        return Reply(after, until, body)

    def _plan_next_step(self, group: int, step: int, reply_bytes: int) -> None:
        """Scales the group's step so that its replies come near TARGET_REPLY_BYTES."""
        if step < min(self.steps[group], FIRST_STEP_SECONDS):
            return  # a short remainder is mostly labels, and misleads
        scaled = step * TARGET_REPLY_BYTES // max(reply_bytes, 1)
        self.steps[group] = max(scaled, MIN_PLANNED_STEP_SECONDS)
