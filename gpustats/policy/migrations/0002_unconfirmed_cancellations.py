from typing import Any

from django.db import migrations


def reopen(apps: Any, schema_editor: Any) -> None:
    """0.1.0 logged a cancellation as done even if Slurm refused it in silence. The policy's task settles these."""
    runs = apps.get_model("jobs", "Run").objects.exclude(state__in=["CANCELLED", "COMPLETING", "UNKNOWN"])
    for action in apps.get_model("policy", "Action").objects.filter(channel="slurm", outcome="done"):
        if runs.filter(job_id=action.raw_id, cluster=action.cluster, start=action.run_start).exists():
            action.outcome = "begun"
            action.save(update_fields=["outcome"])


class Migration(migrations.Migration):
    dependencies = [("policy", "0001_initial"), ("jobs", "0001_initial")]
    operations = [migrations.RunPython(reopen, migrations.RunPython.noop)]
