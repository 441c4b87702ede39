"""The jobs that sick cards hurt, and the GPU time that was lost with them."""

from collections import defaultdict
from typing import NamedTuple, TypedDict

from gpustats.accounting import figures
from gpustats.accounting.health import spans
from gpustats.accounting.health.spans import Span
from gpustats.ledger.models import Card, Harm, Job
from gpustats.lib import times
from gpustats.reports import jobs

MOST_JOBS = 1000


class HurtJobShape(TypedDict):
    id: int
    displayId: str
    cluster: str
    userName: str
    account: str
    state: str
    start: str | None
    end: str | None
    reasons: list[str]
    gpuHours: float  # of the whole job, like `cost`: allocated, or else measured
    cost: float | None
    hurtGpuHours: float  # of all its GPUs, while the card was sick
    hurtCost: float | None  # the same part of its cost


class Totals(NamedTuple):
    gpu_hours: float
    hurt_gpu_hours: float
    cost: float | None  # of the jobs that have a price, like the next
    hurt_cost: float | None
    unpriced_jobs: int


def of_card(card: Card) -> list[HurtJobShape]:
    """Returns the newest jobs that a card hurt."""
    of_this_card = Harm.objects.filter(card=card.uuid)
    hurt = list(Job.objects.filter(id__in=of_this_card.values("job_id")).order_by("-start", "-raw_id")[:MOST_JOBS])
    harms = defaultdict(list)
    for harm in of_this_card.filter(job__in=hurt):
        harms[harm.job_id].append(harm)
    return [_shape(shape, harms[shape["id"]]) for shape in jobs.job_shapes(hurt)]


def _shape(job: jobs.JobShape, harms: list[Harm]) -> HurtJobShape:
    totals = job["totals"]
    gpu_hours = totals["allocatedGpuHours"] or totals["gpuHours"]
    hurt_hours = min(figures.hours(_gpu_seconds(harms, Span(0, times.LATEST))), gpu_hours)
    hurt_part = hurt_hours / gpu_hours if gpu_hours else 0
    return {
        "id": job["id"],
        "displayId": job["displayId"],
        "cluster": job["cluster"],
        "userName": job["userName"],
        "account": job["account"],
        "state": job["state"],
        "start": job["start"],
        "end": job["end"],
        "reasons": sorted({harm.reason for harm in harms}),
        "gpuHours": gpu_hours,
        "cost": totals["cost"],
        "hurtGpuHours": hurt_hours,
        "hurtCost": None if totals["cost"] is None else round(totals["cost"] * hurt_part, 6),
    }


def totals(hurt: list[HurtJobShape]) -> Totals:
    costs = [job["cost"] for job in hurt if job["cost"] is not None]
    return Totals(
        gpu_hours=sum(job["gpuHours"] for job in hurt),
        hurt_gpu_hours=sum(job["hurtGpuHours"] for job in hurt),
        cost=sum(costs) if costs else None,
        hurt_cost=sum(job["hurtCost"] or 0 for job in hurt) if costs else None,
        unpriced_jobs=len(hurt) - len(costs),
    )


def _gpu_seconds(harms: list[Harm], within: Span) -> float:
    """Adds up one job's harms. Time in which it had several counts once."""
    seconds = 0.0
    counted_until = within.start
    for harm in sorted(harms, key=lambda harm: harm.start):
        if harm.end > harm.start:
            new_seconds = spans.seconds_within([Span(harm.start, harm.end)], counted_until, within.end)
            seconds += harm.gpu_seconds * new_seconds / (harm.end - harm.start)
            counted_until = max(counted_until, harm.end)
    return seconds
