"""Makes the cards of a node suspect when jobs keep failing on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpustats.accounting.health.failures import FAILED_STATES, Outcome, Outcomes
from gpustats.accounting.health.reasons import Illness, Reason, State
from gpustats.accounting.health.signs import Place
from gpustats.ledger.models import Job
from gpustats.lib import times

LOOK_BACK_SECONDS = 7 * times.DAY


def illnesses(
    places: list[Place], last_reading: Mapping[str, float], repairs: Mapping[str, list[float]]
) -> Iterator[Illness]:
    """`last_reading` is by cluster label, and `repairs` by card. The repair of any card clears its node."""
    by_cluster: dict[str, dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
    for place in places:
        by_cluster[place.cluster][place.node.lower()].append(place)
    for label, by_node in by_cluster.items():
        outcomes = Outcomes(_outcomes(label, set(last_reading), last_reading[label]))
        for node in by_node.keys() & outcomes.by_node.keys():
            repaired_at = max(max(repairs.get(place.card) or [0]) for place in by_node[node])
            if failing := outcomes.failing(node, repaired_at):
                for place in by_node[node]:
                    yield Illness(place, Reason.REPEATED_FAILURES, State.SUSPECT, *failing, is_open=True, hurts=False)


def _outcomes(label: str, labels: set[str], last_reading: float) -> Iterator[Outcome]:
    """Yields the jobs of one node each. A job that failed at once was never measured, and has no label."""
    jobs = Job.objects.filter(
        closed_at__range=(last_reading - LOOK_BACK_SECONDS, last_reading + times.DAY),
        state__in=["COMPLETED", *FAILED_STATES],
        label__in=[label, ""],
    )
    jobs = jobs.exclude(user="").exclude(cluster__in=labels - {label, ""})
    for end, start, nodes, user, state in jobs.values_list("end", "start", "nodes", "user", "state").iterator():
        node = nodes.strip(",").lower()
        if "," not in node:
            yield Outcome(end, start, node, user, has_failed=state in FAILED_STATES)
