"""Keeps wasted cost within cost, where more GPU time was measured than Slurm allocated.

That happens to a shard that is alone on its card, to a suspended job, and to one whose label is on extra devices.
"""

from collections import defaultdict
from typing import NamedTuple

from django.db.models import F, Max, Min, Q, QuerySet, Sum

from gpustats.accounting.matching import EPILOG_GRACE_SECONDS
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk
from gpustats.ledger.models import Hold, Job, Measurement

ROUNDING_RATIO = 1.001

_HAS_MORE_OF_EACH_DEVICE = Q(
    gpu_seconds__gt=F("device_seconds") * F("allocated_seconds") / (F("held_seconds") + 1e-9) * ROUNDING_RATIO
)
_SHARES_A_FRACTION = Q(is_shared=True, allocated_seconds__lt=F("held_seconds"))
_HAS_MORE_DEVICES = Q(device_seconds__gt=F("held_seconds") + F("gpu_count") * EPILOG_GRACE_SECONDS)
_WASTES_MORE_THAN_ALL = Q(allocated_seconds__lt=F("gpu_seconds") - F("busy_seconds"))
# The few jobs that are looked at hour by hour.
MAY_EXCEED_ALLOCATION = Q(allocated_seconds__isnull=False) & (
    _HAS_MORE_OF_EACH_DEVICE | _SHARES_A_FRACTION | _HAS_MORE_DEVICES | _WASTES_MORE_THAN_ALL
)


class RunHour(NamedTuple):
    run_id: int | None
    model: str
    hour: int


def paid_fractions(jobs: QuerySet[Job], start: float, end: float) -> dict[RunHour, float]:
    """Returns the fraction of each hour's measured time that its run pays for, where that is not all of it.

    Hours are taken whole, so that a fraction is the same under every range and grouping.
    """
    holds_by_run = defaultdict(list)
    for hold in Hold.objects.filter(job__in=jobs, cards__isnull=False).iterator(bulk.ROWS_AT_ONCE):
        holds_by_run[hold.run_id].append(hold)

    measurements = Measurement.objects.filter(job__in=jobs, is_allocated=True, hour__gt=start - HOUR, hour__lt=end)
    hours = measurements.values_list(*RunHour._fields).annotate(
        since=Min("first"), until=Max("last"), measured=Sum(F("gpu_seconds") * F("share"))
    )
    fractions = {}
    for run_id, model, hour, since, until, measured_seconds in hours.iterator(bulk.ROWS_AT_ONCE):
        allocated_seconds = _allocated_seconds(holds_by_run[run_id], model, since, until)
        if allocated_seconds < measured_seconds:
            fractions[RunHour(run_id, model, hour)] = allocated_seconds / measured_seconds
    return fractions


def _allocated_seconds(holds: list[Hold], model: str, start: float, end: float) -> float:
    of_model = [hold for hold in holds if hold.model == model or not model]  # an old exporter names none
    return sum((hold.cards or 0) * max(min(hold.end, end) - max(hold.start, start), 0) for hold in of_model)


def moves_between_nodes(unwasted_cost_by_node: dict[str, float]) -> dict[str, float]:
    """Returns what to add to each node's wasted cost so that none exceeds its cost. The amounts add up to 0.

    A job's cost is divided evenly among its nodes, but its waste is measured on each. So a node that has more of the
    job's GPUs than the others may waste more than it costs, and they then bear the excess.
    """
    excess = -sum(min(cost, 0) for cost in unwasted_cost_by_node.values())
    room = sum(max(cost, 0) for cost in unwasted_cost_by_node.values())
    moved = min(excess, room)
    if not moved:
        return {}
    return {node: cost * moved / (room if cost > 0 else excess) for node, cost in unwasted_cost_by_node.items()}
