import json
from collections import defaultdict
from typing import Any

from django.db import migrations, models

TOGETHER_SECONDS = 3600  # two models that a node showed for this long were both in it


def date_cards(apps: Any, schema_editor: Any) -> None:
    """Gives each node the cards that it has been counted with, under the models that it has shown."""
    shown = defaultdict(list)
    for row in apps.get_model("ledger", "NodeModel").objects.order_by("first_seen", "model"):
        shown[row.cluster, row.node].append(row)
    for node in apps.get_model("ledger", "Node").objects.all():
        eras: list[list[Any]] = []  # first, last and models
        for row in shown[node.cluster, node.name]:
            if eras and row.first_seen < eras[-1][1] - TOGETHER_SECONDS:
                eras[-1][1] = max(eras[-1][1], row.last_seen)
                eras[-1][2].append(row.model)
            else:
                eras.append([row.first_seen, row.last_seen, [row.model]])
        eras = eras or [[node.first_seen, node.last_seen, [node.model]]]
        eras[0][0] = node.first_seen
        node.layouts = json.dumps([[first, last, _dealt(node.cards, names)] for first, last, names in eras])
        node.save(update_fields=["layouts"])


def _dealt(cards: int, names: list[str]) -> dict[str, int]:
    """How many cards each model had was not stored, so they are dealt out evenly."""
    return {name: len(range(position, cards, len(names))) for position, name in enumerate(names[:cards])}


class Migration(migrations.Migration):

    dependencies = [
        ('ledger', '0010_billed_seconds'),
    ]

    operations = [
        migrations.CreateModel(
            name='CapacityDay',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('start', models.BigIntegerField(unique=True)),
                ('basis', models.TextField(default='')),
                ('series', models.JSONField(default=list)),
                ('quarters', models.BinaryField(default=b'')),
            ],
            options={
                'db_table': 'gpustats_capacity_day',
            },
        ),
        migrations.CreateModel(
            name='NodesRead',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('cluster', models.TextField()),
                ('start', models.BigIntegerField()),
                ('end', models.BigIntegerField()),
            ],
            options={
                'db_table': 'gpustats_slurm_nodes_read',
            },
        ),
        migrations.AddField(
            model_name='node',
            name='layouts',
            field=models.TextField(db_default='[]'),
        ),
        migrations.CreateModel(
            name='SlurmNode',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('cluster', models.TextField()),
                ('name', models.TextField()),
                ('start', models.BigIntegerField()),
                ('end', models.BigIntegerField(null=True)),
                ('gres', models.TextField()),
                ('partitions', models.TextField()),
                ('state', models.TextField()),
                ('reason', models.TextField()),
                ('reason_at', models.BigIntegerField(null=True)),
            ],
            options={
                'db_table': 'gpustats_slurm_node',
                'indexes': [models.Index(fields=['end'], name='slurm_node_end')],
            },
        ),
        migrations.RunPython(date_cards, migrations.RunPython.noop),
    ]
