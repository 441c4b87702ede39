"""Finds the jobs that sick cards hurt."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from django.db.models import Q

from gpustats.accounting.health import harm, spans
from gpustats.accounting.health.failures import FAILED_STATES
from gpustats.accounting.health.harm import Harm, Stint
from gpustats.accounting.health.reasons import Illness, Reason
from gpustats.accounting.health.signs import Place
from gpustats.accounting.health.spans import Span
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, measurement_store, models
from gpustats.ledger.models import Hold, Job, Measurement, Review
from jobs.models import Run

COLUMNS = ["job_id", *Place._fields, *Harm._fields[1:]]


def of_jobs(jobs: list[Job]) -> dict[int, list[Harm]]:
    """Works out, by our id, how jobs or their parts were hurt. Unhurt jobs are left out."""
    suspects = _with_illnesses_nearby(jobs)
    if not suspects:
        return {}
    measurements = defaultdict(list)
    for measurement in measurement_store.load(job_id__in=list(suspects), is_stale=False):
        measurements[measurement.job_id].append(measurement)
    holds = defaultdict(list)
    for hold in Hold.objects.filter(job_id__in=list(suspects), estimate=None, run__isnull=False):
        holds[hold.job_id].append(hold)

    harms = {}
    for job in jobs:
        stint = Stint(
            measurements=[measurement for measurement in measurements[job.id] if job.has_run(measurement.run_id)],
            holds=[hold for hold in holds[job.id] if job.has_run(hold.run_id)],
            has_failed=job.state in FAILED_STATES,
        )
        if job_harms := harm.find(stint, suspects.get(job.id, [])):
            harms[job.id] = job_harms
    return harms


def is_hurt(job: Job) -> bool:
    """Returns whether a sick card has hurt a job. Unlike the stored harms, it does not wait for a review."""
    return bool(of_jobs([job]))


def is_run_hurt(run: Run) -> bool:
    """Returns the same of one run, since a job that was requeued may now be on a well card."""
    jobs = list(Job.objects.filter(raw_id=run.job_id, end__gte=run.submit))
    for job in jobs:
        job.part_run_ids = [run.id]
    return bool(of_jobs(jobs))


def _with_illnesses_nearby(jobs: list[Job]) -> dict[int, list[Illness]]:
    """Returns, by our id, the illnesses on jobs' nodes while they ran."""
    if not jobs:
        return {}
    first_start = min(job.start for job in jobs)
    by_node = defaultdict(list)
    rows = models.Illness.objects.filter(end__gte=first_start, hurts=True).order_by("start", "card", "reason")
    for card, cluster, node, gpu, *rest in rows.values_list(*Place._fields, *Illness._fields[1:]):
        by_node[node.lower()].append(Illness(Place(card, cluster, node, gpu), *rest))
    if not by_node:
        return {}

    # The exporter may know a node by its address, which a job with a Slurm record does not list.
    measured_nodes = defaultdict(set)
    job_ids = [job.id for job in jobs]
    on_sick_nodes = Measurement.objects.filter(job_id__in=job_ids, node__in=rows.values("node"))
    for job_id, node in on_sick_nodes.values_list("job_id", "node").distinct():
        measured_nodes[job_id].add(node)

    nearby = defaultdict(list)
    for job in jobs:
        for node in sorted({node.lower() for node in (*job.node_names, *measured_nodes[job.id])}):
            for illness in by_node.get(node, []):
                overlaps = illness.start <= job.end + harm.SLACK_SECONDS and illness.end >= job.start
                may_be_same_cluster = not illness.place.cluster or illness.place.cluster == job.cluster
                if overlaps and may_be_same_cluster:
                    nearby[job.id].append(illness)
    return dict(nearby)


def store(job_ids: Collection[int], harms: dict[int, list[Harm]]) -> None:
    """Replaces these jobs' stored harms. Needs the ledger's lock."""
    models.Harm.objects.filter(job_id__in=job_ids).delete()
    rows = [(job_id, *each.place, *each[1:]) for job_id in job_ids for each in harms.get(job_id, [])]
    bulk.write(models.Harm._meta.db_table, COLUMNS, rows)


def ask_for_reviews(outdated: Iterable[Illness], new: Iterable[Illness]) -> None:
    """Makes the jobs due that ran where and when illnesses have changed. Needs the ledger's lock."""
    before = _times(outdated)
    after = _times(new)
    job_ids: set[int | None] = set()
    for key in before.keys() | after.keys():
        place, reason, _ = key
        for start, end in spans.without(before[key], after[key]) + spans.without(after[key], before[key]):
            measured = Measurement.objects.filter(hour__range=(start - HOUR, end), node=place.node, last__gte=start)
            job_ids.update(measured.values_list("job_id", flat=True))
            if reason == Reason.MISSING:
                overlaps = Q(closed_at=None) | Q(closed_at__gte=start)
                unmeasured = Job.objects.filter(overlaps, start__lte=end, nodes__icontains=f",{place.node},")
                job_ids.update(unmeasured.values_list("id", flat=True))
    rows = [(job_id, True) for job_id in job_ids - {None}]
    bulk.write(Review._meta.db_table, ["job_id", "is_due"], rows, key=["job_id"])


def _times(illnesses: Iterable[Illness]) -> dict[tuple[Place, Reason, str], list[Span]]:
    times = defaultdict(list)
    for illness in illnesses:
        if illness.hurts:
            span = Span(illness.start - harm.SLACK_SECONDS, illness.end + harm.SLACK_SECONDS)
            times[illness.place, illness.reason, illness.message].append(span)
    return times
