"""Fills in what the ledger now keeps of GPU models, and asks for the runs whose links may change to be linked again."""

import time
from collections import defaultdict

from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Count, Exists, F, Max, Min, OuterRef, Q

CHANGED = 2  # Run.Change


def fill_node_models(apps: Apps, schema_editor: object) -> None:
    Measurement, NodeModel = apps.get_model("ledger", "Measurement"), apps.get_model("ledger", "NodeModel")
    seen = Measurement.objects.exclude(model="").values_list("cluster", "node", "model")
    node_models = [
        NodeModel(cluster=cluster, node=node, model=model, first_seen=first, last_seen=last, slurm_cluster=slurm or "")
        for cluster, node, model, first, last, slurm in seen.annotate(Min("first"), Max("last"), Min("run__cluster"))
    ]
    NodeModel.objects.bulk_create(node_models, batch_size=1000)


def fill_other_models(apps: Apps, schema_editor: object) -> None:
    Measurement, Job = apps.get_model("ledger", "Measurement"), apps.get_model("ledger", "Job")
    measured = Measurement.objects.filter(job__isnull=False).exclude(model="").exclude(model=F("job__model"))
    others = defaultdict(list)
    for job_id, model in measured.values_list("job_id", "model").distinct():
        others[job_id].append(model)
    for job_id, names in others.items():
        Job.objects.filter(id=job_id).update(other_models="\n".join(["", *sorted(names), ""]))


def mark_runs(apps: Apps, schema_editor: object) -> None:
    Measurement, Hold = apps.get_model("ledger", "Measurement"), apps.get_model("ledger", "Hold")
    Run = apps.get_model("jobs", "Run")
    holds = Hold.objects.filter(run__isnull=False).values("run_id")
    unmeasured_or_mig = holds.filter(Q(model="") | Q(kind__iregex=r"[0-9]g[._]|[cdtq]px"))
    of_several_types = holds.annotate(count=Count("id")).filter(count__gt=1).values("run_id")
    # Samples beside a run, and not in it, may come from a clock that differs.
    beside = Measurement.objects.filter(raw_id=OuterRef("job_id"), run__isnull=True)
    in_future = Q(seen_at__gt=time.time() + 2 * 86_400)
    for affected in (Q(id__in=unmeasured_or_mig), Q(id__in=of_several_types), Exists(beside), in_future):
        Run.objects.filter(affected).update(change=CHANGED)


class Migration(migrations.Migration):
    dependencies = [("ledger", "0003_node_models")]
    operations = [migrations.RunPython(step) for step in (fill_node_models, fill_other_models, mark_runs)]
