from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('ledger', '0012_owner_usage'),
    ]

    operations = [
        migrations.AddField(
            model_name='review',
            name='picture',
            field=models.BinaryField(null=True),
        ),
    ]
