from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('ledger', '0011_supply'),
    ]

    operations = [
        migrations.AddField(
            model_name='dayusage',
            name='cluster',
            field=models.TextField(db_default='', default=''),
        ),
        migrations.CreateModel(
            name='OwnerUsage',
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
                ('unsized', models.FloatField(db_default=0)),
                ('billed', models.FloatField(db_default=0)),
                ('by', models.TextField()),
                ('key', models.TextField()),
                ('cluster', models.TextField(db_default='', default='')),
                ('user', models.TextField()),
                ('account', models.TextField()),
                ('partition', models.TextField()),
                ('qos', models.TextField()),
                ('requeued_id', models.BigIntegerField(null=True)),
            ],
            options={
                'db_table': 'gpustats_owner_usage',
                'indexes': [models.Index(fields=['by', 'start'], name='owner_usage_by'), models.Index(fields=['user', 'by', 'start'], name='owner_usage_user'), models.Index(fields=['account', 'by', 'start'], name='owner_usage_account')],
            },
        ),
    ]
