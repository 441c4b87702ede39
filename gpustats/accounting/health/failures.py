"""Finds a node on which the jobs of several users fail far more often than elsewhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

FAILED_STATES = ("FAILED", "NODE_FAIL")
LEAST_USERS = 3
LEAST_FAILURES = 5
LEAST_JOBS_ELSEWHERE = 5
LEAST_FAILED_PART = 0.5
LEAST_RATIO = 3  # to the failed part elsewhere
MOST_JOBS_OF_A_USER = 3  # that count as evidence, so that an array is not a thousand witnesses
LARGEST_CHANCE = 0.001  # that a well node would look as bad
CLEARING_JOBS = 5  # that complete in a row


class Outcome(NamedTuple):
    """How a job of one node ended."""

    end: float
    start: float
    node: str
    user: str
    has_failed: bool


class Failing(NamedTuple):
    message: str
    start: float
    end: float


class Outcomes:
    """The jobs of one cluster."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self.by_node: dict[str, list[Outcome]] = defaultdict(list)
        self.jobs: Counter[str] = Counter()  # by user, as is the next
        self.failures: Counter[str] = Counter()
        for outcome in sorted(outcomes):
            self.by_node[outcome.node].append(outcome)
            self.jobs[outcome.user] += 1
            self.failures[outcome.user] += outcome.has_failed

    def failing(self, node: str, repaired_at: float) -> Failing | None:
        """Judges a node by its jobs since it was last repaired, or last completed several in a row."""
        here = _since_clear([outcome for outcome in self.by_node.get(node, []) if outcome.start > repaired_at])
        if sum(outcome.has_failed for outcome in here) < LEAST_FAILURES:
            return None
        jobs_elsewhere = self.jobs - Counter(outcome.user for outcome in self.by_node[node])
        if jobs_elsewhere.total() < LEAST_JOBS_ELSEWHERE:
            return None
        failures_elsewhere = self.failures - Counter(job.user for job in self.by_node[node] if job.has_failed)
        parts_elsewhere = {user: failures_elsewhere[user] / jobs for user, jobs in jobs_elsewhere.items()}

        # A user whose jobs mostly fail on other nodes is no witness, for this node or against it.
        usual_parts = [part for part in parts_elsewhere.values() if part < LEAST_FAILED_PART]
        if not usual_parts:
            return None
        usual_part = sum(usual_parts) / len(usual_parts)
        here = [outcome for outcome in here if parts_elsewhere.get(outcome.user, 0) < LEAST_FAILED_PART]
        failed = [outcome for outcome in here if outcome.has_failed]
        users = {outcome.user for outcome in failed}
        if len(users) < LEAST_USERS or len(failed) < LEAST_FAILURES or not _is_unusual(here, usual_part):
            return None
        message = (
            f"{len(failed):,} of the last {len(here):,} jobs on its node failed, from {len(users):,} users."
            f" Elsewhere, {usual_part:.0%} of a user's jobs fail."
        )
        return Failing(message, failed[0].end, failed[-1].end)


def _since_clear(outcomes: list[Outcome]) -> list[Outcome]:
    first = 0
    in_a_row = 0
    for index, outcome in enumerate(outcomes):
        in_a_row = 0 if outcome.has_failed else in_a_row + 1
        if in_a_row >= CLEARING_JOBS:
            first = index + 1
    return outcomes[first:]


def _is_unusual(outcomes: list[Outcome], usual_part: float) -> bool:
    by_user = defaultdict(list)
    for outcome in outcomes:
        by_user[outcome.user].append(outcome.has_failed)
    counted = [has_failed for results in by_user.values() for has_failed in results[-MOST_JOBS_OF_A_USER:]]
    failed_part = sum(counted) / len(counted)
    if failed_part < max(LEAST_FAILED_PART, LEAST_RATIO * usual_part):
        return False
    return _chance(len(counted), failed_part, usual_part) <= LARGEST_CHANCE


def _chance(jobs: int, failed_part: float, usual_part: float) -> float:
    """Returns Chernoff's bound on the chance of so many failures."""
    if not usual_part:
        return 0
    divergence = failed_part * math.log(failed_part / usual_part)
    if failed_part < 1:
        divergence += (1 - failed_part) * math.log((1 - failed_part) / (1 - usual_part))
    return math.exp(-jobs * divergence)
