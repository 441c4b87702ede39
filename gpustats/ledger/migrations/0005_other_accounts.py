"""Notes the accounts that paid for a requeued job's earlier runs."""

from collections import defaultdict

from django.apps.registry import Apps
from django.db import migrations, models


def fill_other_accounts(apps: Apps, schema_editor: object) -> None:
    Hold, Job = apps.get_model("ledger", "Hold"), apps.get_model("ledger", "Job")
    holds = Hold.objects.filter(job__run_count__gt=1, run__isnull=False)
    others = defaultdict(set)
    for job_id, last_account, account in holds.values_list("job_id", "job__account", "run__account").iterator():
        if account != last_account:
            others[job_id].add(account)
    for job_id, accounts in others.items():
        Job.objects.filter(id=job_id).update(other_accounts="\n".join(["", *sorted(accounts), ""]))


class Migration(migrations.Migration):
    dependencies = [("ledger", "0004_settle_models")]
    operations = [
        migrations.AddField("job", "other_accounts", models.TextField(default="", db_default="")),
        migrations.AddIndex(
            "job", models.Index(fields=["other_accounts"], name="job_moved", condition=models.Q(other_accounts__gt=""))
        ),
        migrations.RunPython(fill_other_accounts, migrations.RunPython.noop),
    ]
