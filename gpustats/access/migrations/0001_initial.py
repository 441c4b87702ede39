from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='SignInAttempt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.TextField()),
                ('address', models.TextField()),
                ('time', models.DateTimeField(auto_now_add=True)),
            ],
            options={
                'db_table': 'gpustats_sign_in_attempt',
            },
        ),
        migrations.CreateModel(
            name='Token',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(help_text='For the role “user”, the Slurm user name.', max_length=150)),
                ('role', models.CharField(choices=[('admin', 'Admin'), ('viewer', 'Viewer'), ('user', 'User'), ('metrics', 'Metrics')], max_length=10)),
                ('digest', models.CharField(editable=False, max_length=64, unique=True)),
                ('created', models.DateTimeField(auto_now_add=True)),
                ('expires', models.DateTimeField(blank=True, null=True)),
                ('last_used', models.DateTimeField(editable=False, null=True)),
                ('is_revoked', models.BooleanField(default=False, verbose_name='revoked')),
            ],
            options={
                'db_table': 'gpustats_token',
            },
        ),
        migrations.CreateModel(
            name='Grant',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('user_name', models.CharField(help_text='The sign-in name, or the name of a “user” token.', max_length=150)),
                ('account', models.CharField(help_text='The Slurm account.', max_length=150)),
            ],
            options={
                'db_table': 'gpustats_grant',
                'constraints': [models.UniqueConstraint(fields=('user_name', 'account'), name='grant_identity')],
            },
        ),
    ]
