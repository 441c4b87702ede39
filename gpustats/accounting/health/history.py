"""All that is known of one card."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from gpustats.accounting.health import spans
from gpustats.accounting.health.reasons import Illness, Reason, State
from gpustats.accounting.health.signs import Kind, Sign
from gpustats.accounting.health.spans import Span


@dataclass(frozen=True)
class History:
    signs: list[Sign]  # by start
    repairs: list[float]  # in order
    unhindered_at: float  # when it last worked without being throttled
    unread: list[Span]  # when its counters could not be read

    def of(self, *kinds: Kind) -> list[Sign]:
        return [sign for sign in self.signs if sign.kind in kinds]

    def when(self, kind: Kind) -> list[Span]:
        return spans.joined(sign.span for sign in self.of(kind))

    @property
    def last_seen(self) -> float:
        return max((sign.end for sign in self.of(Kind.SEEN)), default=0)

    def clear_of(self, kind: Kind) -> list[Span]:
        """Returns when the card reported, and did not show this sign."""
        return spans.without(self.when(Kind.SEEN), [*self.when(kind), *self.when(Kind.FROZEN), *self.unread])

    def next_repair(self, moment: float) -> float | None:
        return next((repair for repair in self.repairs if repair >= moment), None)

    def bouts(self, signs: list[Sign], gap: float) -> list[list[Sign]]:
        """Groups signs that follow each other within `gap`, in one place and with no repair between."""
        bouts: list[list[Sign]] = []
        for sign in self._cut_at_repairs(signs):
            last = bouts[-1][-1] if bouts else None
            follows = last and last.place == sign.place and sign.start <= last.end + gap
            if last and follows and self.next_repair(last.start) == self.next_repair(sign.start):
                bouts[-1].append(sign)
            else:
                bouts.append([sign])
        return bouts

    def _cut_at_repairs(self, signs: list[Sign]) -> Iterator[Sign]:
        for sign in signs:
            # What follows a repair starts just after it. A count cannot be cut.
            cuts = [repair + 1 for repair in self.repairs if sign.start < repair < sign.end - 1 and not sign.value]
            for start, end in pairwise([sign.start, *cuts, sign.end]):
                yield sign._replace(start=start, end=end)

    def illness(self, first: Sign, reason: Reason, state: State, message: str, *ends: float | None) -> Illness:
        """Returns an illness that lasts until the earliest of `ends` or a repair. It hurts jobs if it is a fault."""
        end = min((end for end in (*ends, self.next_repair(first.start)) if end is not None), default=math.inf)
        is_open = end == math.inf
        end = max(self.last_seen, first.start) if is_open else end
        return Illness(first.place, reason, state, message, first.start, end, is_open, hurts=state == State.FAULTY)

    def quiet_after(self, last: Sign, seconds: float) -> float | None:
        return spans.adds_up_at(self.when(Kind.SEEN), last.end, seconds)
