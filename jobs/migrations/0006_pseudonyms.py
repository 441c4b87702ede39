from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('jobs', '0005_waits_and_details'),
    ]

    operations = [
        migrations.CreateModel(
            name='Pseudonym',
            fields=[
                ('name', models.TextField(primary_key=True, serialize=False)),
                ('salt', models.TextField()),
                ('digest', models.TextField()),
                ('until', models.BigIntegerField()),
            ],
            options={
                'db_table': 'gpustats_pseudonym',
            },
        ),
    ]
