"""The GPU time that jobs' findings explain, by model."""

from collections import defaultdict

from django.db.models import Exists, F, OuterRef, Sum, Value
from django.db.models.functions import Greatest, Least

from gpustats.ledger import node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Finding, Harm, Job

SICK_CARD = "sick-card"  # in place of the code of a job that one hurt, since its own program can cause a GPU error too


@one_state()
def seconds_by_model(start: float, end: float, cluster: str | None = None) -> dict[str, dict[str, float]]:
    """Returns GPU-seconds by usage's key for a model, and then by the finding's code.

    A finding has no time of its own. So a job that reaches outside the range counts by the part that is inside.
    """
    jobs = JobFilter(cluster=cluster, start=start, end=end).apply(Job.objects.filter(end__gt=F("start")))
    seconds_inside = Least("job__end", Value(float(end))) - Greatest("job__start", Value(float(start)))
    part_inside = seconds_inside / (F("job__end") - F("job__start"))
    findings = Finding.objects.filter(job_id__in=jobs.values("id"), gpu_seconds__gt=0)
    findings = findings.annotate(is_hurt=Exists(Harm.objects.filter(job_id=OuterRef("job_id"))))
    rows = findings.values_list("job__model", "code", "is_hurt").annotate(seconds=Sum(F("gpu_seconds") * part_inside))

    model_keys = node_models.model_keys()
    by_model: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for model, code, is_hurt, seconds in rows:
        by_model[model_keys.key(model)][SICK_CARD if is_hurt else code] += seconds
    return dict(by_model)
