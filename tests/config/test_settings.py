import codecs
import os
import subprocess
import sys
from pathlib import Path

import pytest
from django.conf import settings

from gpustats.config.environment import Environment
from gpustats.lib.errors import UserError

ROOT = Path(__file__).parents[2]
SAMPLE = 'PROMETHEUS_URL=http://prometheus:9090\nGPUSTATS_BANNER="Café"\n'


def load(folder, expression="None", **settings):
    """Reads the settings in a new process, as start-up does."""
    program = (
        "from gpustats.lib.errors import UserError\n"
        "try: from gpustats.settings import *\n"
        "except UserError as error: raise SystemExit(str(error))\n"
        f"print({expression})"
    )
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)} | settings
    return subprocess.run([sys.executable, "-c", program], env=env, cwd=folder, capture_output=True, text=True)


def read(folder, content):
    (folder / ".env").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Environment(folder / ".env")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROMETHEUS_URL", "prometheus:9090"),
        ("PROMETHEUS_URL", "http://me:hunter2@prometheus:port"),
        ("PROMETHEUS_URL", "http://me:12/hunter2@prometheus"),
        ("PROMETHEUS_URL", "http://me:12#hunter2@prometheus"),
        ("SLURM_JOB_METRICS_DATABASE_URL", "mysql://me:hunter2@db/metrics"),
        ("SLURM_JOB_METRICS_DATABASE_URL", "postgres://db"),
        ("REDIS_URL", "amqp://me:hunter2@broker"),
        ("GPUSTATS_DATA_DIR", "/dev/null/data"),
        ("GPUSTATS_PROMETHEUS_TOKEN", "hunter2\nX: y"),
        ("GPUSTATS_PROMETHEUS_HEADERS", "X-Key=hunter2"),
        ("GPUSTATS_PROMETHEUS_HEADERS", "X Key: hunter2"),
        ("GPUSTATS_PROMETHEUS_CA_FILE", "missing.pem"),
        ("GPU_METRICS_LABEL_FILTER", "cluster=dev"),
        ("GPU_METRICS_LABEL_FILTER", 'a="b"} or up{c="d"'),
        ("GPU_METRICS_CAPTURE_LABEL_FILTER", 'a=~"("'),
        ("GPUSTATS_CAPTURE_INTERVAL", "0"),
        ("GPUSTATS_CAPTURE_INTERVAL", "1,5"),
        ("GPUSTATS_WEB_WORKERS", "nan"),
        ("NEXT_PUBLIC_ENABLE_GPU_UTILIZATION", "maybe"),
        ("GPUSTATS_PUBLIC_API", "everyone"),
        ("GPUSTATS_TIME_ZONE", "Mars/Olympus"),
        ("GPUSTATS_GRES_FRACTIONS", "shard=1/0"),
    ],
)
def test_a_bad_value_stops_start_up_and_is_named(tmp_path, name, value):
    done = load(tmp_path, **{name: value})
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert name in done.stderr and "hunter2" not in done.stderr


def test_the_environment_overrides_the_file_and_empty_means_unset(tmp_path):
    read(tmp_path, "GPUSTATS_CAPTURE_INTERVAL=5\nGPUSTATS_PUBLIC_API=TRUE\nNEXT_PUBLIC_ENABLE_GPU_UTILIZATION=\n")
    wanted = "CAPTURE_INTERVAL, PUBLIC_API, GPU_ROUTES_ENABLED, DATA_DIR"
    done = load(tmp_path, wanted, GPUSTATS_CAPTURE_INTERVAL="7", GPUSTATS_PUBLIC_API=" ", REDIS_URL="")
    assert done.stdout.split() == ["7.0", "true", "True", f"{tmp_path}/.local/share/gpustats"]


def test_a_database_address_written_for_node_works(tmp_path):
    url = "postgresql://me:p%40ss@db:6432/metrics?schema=public&sslmode=no-verify"
    wanted = "*map(DATABASES['default'].get, ('PASSWORD', 'PORT', 'NAME', 'OPTIONS'))"
    done = load(tmp_path, wanted, SLURM_JOB_METRICS_DATABASE_URL=url)
    assert done.stdout == "p@ss 6432 metrics {'connect_timeout': 5, 'sslmode': 'require'}\n"


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace("=", " = ").replace("\n", "  # why\n").rstrip(),
        "export " + SAMPLE,
        "a line for another program\n" + SAMPLE,
        codecs.BOM_UTF8 + SAMPLE.encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("cp1252"),
    ],
)
def test_the_file_is_read_however_it_was_saved(tmp_path, content):
    env = read(tmp_path, content)
    assert (env.text("PROMETHEUS_URL"), env.text("GPUSTATS_BANNER")) == ("http://prometheus:9090", "Café")


@pytest.mark.parametrize("written", ["{}", "'{}'", '"{}"', "`{}`", '"{}" # why'])
@pytest.mark.parametrize("value", ['cluster="dev"', 'cluster="dev", site=~"a|b"'])
def test_a_filter_may_be_quoted_as_the_original_allows(tmp_path, written, value):
    env = read(tmp_path, f"GPU_METRICS_LABEL_FILTER={written.format(value)}\n")
    assert env.text("GPU_METRICS_LABEL_FILTER") == value


@pytest.mark.parametrize(
    "line",
    ["REDIS_URL redis://a", "redis_url=redis://a", 'REDIS_URL="a', "REDIS_URL=“a”", 'OTHER="a\nREDIS_URL="redis://a"'],
)
def test_a_line_of_ours_is_never_silently_skipped(tmp_path, line):
    with pytest.raises(UserError, match=r"(?i)REDIS_URL.*line 3"):
        read(tmp_path, f"# comment\n\n{line}\n")


def test_utf8_is_never_taken_for_another_encoding(tmp_path):
    token = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJleHAiOjE3MDAwMDAwMDB9.aB3-x_Zq"
    assert read(tmp_path, f"GPUSTATS_CURRENCY=€\nSLURM_API_TOKEN={token}\n").text("GPUSTATS_CURRENCY") == "€"


def test_the_webhook_and_the_mail_password_are_secrets_with_the_policy_off(tmp_path):
    webhook = "https://127.0.0.1/s3cret"
    wanted = "MAIL.is_set_up, *SECRETS"
    mail = {"GPUSTATS_SMTP_URL": "smtp://hpc:p%40ss@127.0.0.1", "GPUSTATS_MAIL_FROM": "hpc@example.org"}
    done = load(tmp_path, wanted, GPUSTATS_IDLE_WEBHOOK=webhook, **mail)
    assert done.stdout.split() == ["True", webhook, "p%40ss", "p@ss"]


def test_every_setting_is_known_and_documented_even_when_none_is_set():
    assert {"SLURM_PROTOCOL", "GPUSTATS_IDLE_GRACE", "GPUSTATS_SMTP_URL"} <= settings.KNOWN_NAMES
    manual = (ROOT / "docs" / "reference" / "settings.md").read_text()
    assert [name for name in settings.KNOWN_NAMES if f"`{name}`" not in manual] == []
