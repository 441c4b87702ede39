from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0006_pseudonyms'),
    ]

    operations = [
        migrations.AddField(
            model_name='run',
            name='accounting_mark',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='controller_mark',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name='run',
            index=models.Index(condition=models.Q(('has_gpus', True)), fields=['submit'], name='gpu_run_submit'),
        ),
        migrations.AddIndex(
            model_name='run',
            index=models.Index(condition=models.Q(('has_gpus', True)), fields=['start'], name='gpu_run_start'),
        ),
    ]
