import django.core.validators
import django.db.models.deletion
import django.db.models.expressions
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('jobs', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Day',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('start', models.FloatField(unique=True)),
                ('end', models.FloatField()),
                ('basis', models.TextField(default='')),
                ('ended_jobs', models.JSONField(default=dict)),
            ],
            options={
                'db_table': 'gpustats_day',
            },
        ),
        migrations.CreateModel(
            name='Job',
            fields=[
                ('readings', models.BigIntegerField(default=0)),
                ('device_seconds', models.FloatField(default=0)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('busy_seconds', models.FloatField(default=0)),
                ('idle_seconds', models.FloatField(default=0)),
                ('engine_seconds', models.FloatField(default=0)),
                ('memory_seconds', models.FloatField(default=0)),
                ('memory_used_seconds', models.FloatField(default=0)),
                ('power_seconds', models.FloatField(default=0)),
                ('joules', models.FloatField(default=0)),
                ('min_utilization', models.FloatField(null=True)),
                ('max_utilization', models.FloatField(null=True)),
                ('max_memory', models.FloatField(null=True)),
                ('id', models.BigIntegerField(primary_key=True, serialize=False)),
                ('raw_id', models.TextField()),
                ('display_id', models.TextField()),
                ('cluster', models.TextField(default='')),
                ('label', models.TextField(default='')),
                ('name', models.TextField(default='')),
                ('user', models.TextField(default='')),
                ('account', models.TextField(default='')),
                ('partition', models.TextField(default='')),
                ('qos', models.TextField(default='')),
                ('state', models.TextField(default='')),
                ('nodes', models.TextField(default='')),
                ('model', models.TextField(default='')),
                ('start', models.FloatField(default=0)),
                ('end', models.FloatField(default=0)),
                ('closed_at', models.FloatField(null=True)),
                ('closed_waste', models.FloatField(null=True)),
                ('first_seen', models.FloatField(null=True)),
                ('last_seen', models.FloatField(null=True)),
                ('held_seconds', models.FloatField(default=0)),
                ('allocated_seconds', models.FloatField(null=True)),
                ('gpu_count', models.IntegerField(default=0)),
                ('run_count', models.IntegerField(default=0)),
                ('is_snapshot', models.BooleanField(default=False)),
                ('is_shared', models.BooleanField(default=False)),
                ('is_suspended', models.BooleanField(default=False)),
                ('is_active', models.BooleanField(default=True)),
                ('has_gaps', models.BooleanField(default=False)),
                ('last_run', models.ForeignKey(db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='jobs.run')),
            ],
            options={
                'db_table': 'gpustats_job',
            },
        ),
        migrations.CreateModel(
            name='State',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('cursor', models.BigIntegerField(null=True)),
                ('horizon', models.BigIntegerField(default=0)),
                ('longest_interval', models.FloatField(default=30)),
                ('next_job_id', models.BigIntegerField(default=1)),
                ('basis', models.JSONField(default=dict)),
            ],
            options={
                'db_table': 'gpustats_state',
            },
        ),
        migrations.CreateModel(
            name='Task',
            fields=[
                ('name', models.TextField(primary_key=True, serialize=False)),
                ('started_at', models.FloatField(default=0)),
                ('succeeded_at', models.FloatField(null=True)),
                ('seconds', models.FloatField(null=True)),
                ('error', models.TextField(default='')),
                ('runs', models.BigIntegerField(default=0)),
                ('failures', models.BigIntegerField(default=0)),
            ],
            options={
                'db_table': 'gpustats_task',
            },
        ),
        migrations.CreateModel(
            name='Capacity',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('hour', models.BigIntegerField()),
                ('cluster', models.TextField()),
                ('busy', models.FloatField()),
                ('unused', models.FloatField()),
                ('unlabelled', models.FloatField()),
                ('free', models.FloatField()),
                ('minutes', models.BinaryField()),
            ],
            options={
                'db_table': 'gpustats_capacity',
                'constraints': [models.UniqueConstraint(fields=('hour', 'cluster'), name='capacity_identity')],
            },
        ),
        migrations.CreateModel(
            name='DayUsage',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('start', models.FloatField()),
                ('previous', models.FloatField()),
                ('jobs', models.BigIntegerField()),
                ('gpu', models.FloatField()),
                ('busy', models.FloatField()),
                ('idle', models.FloatField()),
                ('joules', models.FloatField()),
                ('powered', models.FloatField()),
                ('measured', models.FloatField()),
                ('held', models.FloatField()),
                ('allocated', models.FloatField()),
                ('allocations', models.FloatField()),
                ('priced', models.FloatField()),
                ('unpriced', models.FloatField()),
                ('cost', models.FloatField()),
                ('wasted_cost', models.FloatField()),
                ('by', models.TextField()),
                ('key', models.TextField()),
            ],
            options={
                'db_table': 'gpustats_day_usage',
                'indexes': [models.Index(fields=['by', 'start'], name='day_usage_by')],
            },
        ),
        migrations.CreateModel(
            name='Hour',
            fields=[
                ('start', models.BigIntegerField(primary_key=True, serialize=False)),
                ('read_until', models.BigIntegerField()),
                ('has_data', models.BooleanField(default=False)),
                ('dropped', models.BigIntegerField(default=0)),
                ('is_settled', models.BooleanField(default=False)),
                ('sources', models.JSONField(default=list)),
            ],
            options={
                'db_table': 'gpustats_hour',
                'indexes': [models.Index(condition=models.Q(('is_settled', False)), fields=['start'], name='hour_unsettled')],
            },
        ),
        migrations.CreateModel(
            name='Hold',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('start', models.FloatField()),
                ('end', models.FloatField()),
                ('devices', models.FloatField()),
                ('cards', models.FloatField(null=True)),
                ('estimate', models.FloatField(null=True)),
                ('nodes', models.TextField()),
                ('model', models.TextField()),
                ('kind', models.TextField()),
                ('run', models.ForeignKey(db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='jobs.run')),
                ('job', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.DO_NOTHING, to='ledger.job')),
            ],
            options={
                'db_table': 'gpustats_hold',
            },
        ),
        migrations.CreateModel(
            name='Finding',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('gpu_seconds', models.FloatField()),
                ('code', models.TextField()),
                ('message', models.TextField()),
                ('advice', models.TextField()),
                ('job', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.CASCADE, related_name='findings', to='ledger.job')),
            ],
            options={
                'db_table': 'gpustats_finding',
            },
        ),
        migrations.CreateModel(
            name='JobAlias',
            fields=[
                ('id', models.BigIntegerField(primary_key=True, serialize=False)),
                ('job', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.DO_NOTHING, to='ledger.job')),
            ],
            options={
                'db_table': 'gpustats_job_alias',
            },
        ),
        migrations.CreateModel(
            name='Measurement',
            fields=[
                ('readings', models.BigIntegerField(default=0)),
                ('device_seconds', models.FloatField(default=0)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('busy_seconds', models.FloatField(default=0)),
                ('idle_seconds', models.FloatField(default=0)),
                ('engine_seconds', models.FloatField(default=0)),
                ('memory_seconds', models.FloatField(default=0)),
                ('memory_used_seconds', models.FloatField(default=0)),
                ('power_seconds', models.FloatField(default=0)),
                ('joules', models.FloatField(default=0)),
                ('min_utilization', models.FloatField(null=True)),
                ('max_utilization', models.FloatField(null=True)),
                ('max_memory', models.FloatField(null=True)),
                ('id', models.BigIntegerField(primary_key=True, serialize=False)),
                ('hour', models.BigIntegerField()),
                ('first', models.FloatField()),
                ('last', models.FloatField()),
                ('seen_seconds', models.FloatField()),
                ('share', models.FloatField()),
                ('is_stale', models.BooleanField()),
                ('is_allocated', models.BooleanField()),
                ('cluster', models.TextField()),
                ('node', models.TextField()),
                ('model', models.TextField()),
                ('raw_id', models.TextField()),
                ('sharers', models.TextField()),
                ('spans', models.TextField()),
                ('job', models.ForeignKey(db_constraint=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, to='ledger.job')),
                ('run', models.ForeignKey(db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='jobs.run')),
            ],
            options={
                'db_table': 'gpustats_measurement',
            },
        ),
        migrations.CreateModel(
            name='Node',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('cluster', models.TextField()),
                ('name', models.TextField()),
                ('first_seen', models.FloatField()),
                ('last_seen', models.FloatField()),
                ('cards', models.IntegerField()),
                ('model', models.TextField()),
                ('uuid', models.TextField()),
            ],
            options={
                'db_table': 'gpustats_node',
                'constraints': [models.UniqueConstraint(fields=('cluster', 'name'), name='node_identity')],
            },
        ),
        migrations.CreateModel(
            name='Price',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('model', models.CharField(blank=True, help_text='Whole words of its name, such as A100. Empty: any model.', max_length=100, verbose_name='GPU model')),
                ('partition', models.CharField(blank=True, help_text='Empty: any partition without a price of its own.', max_length=100)),
                ('since', models.DateField(verbose_name='effective from')),
                ('per_gpu_hour', models.DecimalField(decimal_places=6, max_digits=14, validators=[django.core.validators.MinValueValidator(0)], verbose_name='price per GPU-hour')),
            ],
            options={
                'db_table': 'gpustats_price',
                'constraints': [models.UniqueConstraint(fields=('model', 'partition', 'since'), name='price_identity')],
            },
        ),
        migrations.CreateModel(
            name='Snapshot',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('raw_id', models.TextField()),
                ('first_seen', models.FloatField()),
                ('last_seen', models.FloatField()),
                ('is_complete', models.BooleanField()),
                ('gpu_count', models.IntegerField()),
                ('sample_count', models.IntegerField()),
                ('avg_utilization', models.FloatField()),
                ('min_utilization', models.FloatField()),
                ('max_utilization', models.FloatField()),
                ('avg_memory', models.FloatField()),
                ('max_memory', models.FloatField()),
            ],
            options={
                'db_table': 'gpustats_snapshot',
                'constraints': [models.UniqueConstraint(fields=('raw_id', 'first_seen'), name='snapshot_identity')],
            },
        ),
        migrations.CreateModel(
            name='Timeline',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('start', models.BigIntegerField()),
                ('cluster', models.TextField()),
                ('node', models.TextField()),
                ('data', models.BinaryField()),
            ],
            options={
                'db_table': 'gpustats_timeline',
                'indexes': [models.Index(fields=['node', 'start'], name='timeline_node'), models.Index(fields=['start'], name='timeline_start')],
            },
        ),
        migrations.CreateModel(
            name='XidEvent',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('time', models.FloatField()),
                ('cluster', models.TextField()),
                ('node', models.TextField()),
                ('gpu', models.TextField()),
                ('code', models.IntegerField()),
            ],
            options={
                'db_table': 'gpustats_xid_event',
                'constraints': [models.UniqueConstraint(fields=('time', 'cluster', 'node', 'gpu'), name='xid_identity')],
            },
        ),
        migrations.CreateModel(
            name='Review',
            fields=[
                ('job', models.OneToOneField(db_constraint=False, on_delete=django.db.models.deletion.CASCADE, primary_key=True, serialize=False, to='ledger.job')),
                ('until', models.FloatField(null=True)),
                ('is_due', models.BooleanField()),
                ('sparkline', models.BinaryField(null=True)),
            ],
            options={
                'db_table': 'gpustats_review',
                'indexes': [models.Index(condition=models.Q(('is_due', True)), fields=['is_due'], name='review_due')],
            },
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(fields=['raw_id'], name='job_raw_id'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(condition=models.Q(('display_id', models.F('raw_id')), _negated=True), fields=['display_id'], name='job_display_id'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(fields=['start', 'id'], name='job_start'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(fields=['closed_at'], name='job_closed_at'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(condition=models.Q(('closed_waste__isnull', False)), fields=['closed_waste'], name='job_closed_waste'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(django.db.models.expressions.CombinedExpression(models.F('closed_at'), '-', models.F('start')), condition=models.Q(('closed_at__isnull', False)), name='job_length'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(fields=['user'], name='job_user'),
        ),
        migrations.AddIndex(
            model_name='job',
            index=models.Index(fields=['account'], name='job_account'),
        ),
        migrations.AddIndex(
            model_name='measurement',
            index=models.Index(fields=['hour'], name='measurement_hour'),
        ),
        migrations.AddIndex(
            model_name='measurement',
            index=models.Index(fields=['raw_id'], name='measurement_raw_id'),
        ),
        migrations.AddIndex(
            model_name='measurement',
            index=models.Index(condition=models.Q(('is_stale', True)), fields=['hour'], name='measurement_stale'),
        ),
    ]
