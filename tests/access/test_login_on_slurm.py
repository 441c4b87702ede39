"""Which tokens a real Slurm lets log in, and `gpustats login` from start to end."""

import base64
import json
import os
import stat
import subprocess
import time

import pytest

from tests.support.product import PROGRAM, installed
from tests.support.services import free_port, wait_until
from tests.support.slurm import API_VERSIONS, slurm

pytestmark = pytest.mark.django_db  # on all of them, or pytest-django would change their order


@pytest.fixture(scope="module")
def cluster():
    with slurm("MessageTimeout=5") as started:
        yield started


@pytest.fixture(scope="module")
def product(cluster):
    with installed(**cluster.rest_settings(), GPUSTATS_SLURM_LOGIN="true") as product, product.serving():
        yield product


@pytest.fixture
def log_in(client, settings, cluster):
    """Returns the status of a login, at a site whose own token is root's."""
    site = cluster.rest_settings()
    settings.SLURM_LOGIN, settings.SLURM_URL = True, f"http://127.0.0.1:{site['SLURM_SERVER_PORT']}"
    settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = "root", site["SLURM_API_TOKEN"]

    def post(name, token):
        headers = {"X-SLURM-USER-NAME": name, "X-SLURM-USER-TOKEN": token}
        given = {header: value for header, value in headers.items() if value is not None}
        return client.post("/api/v1/login", headers=given).status_code

    return post


def token_of(cluster, user, seconds=600):
    return cluster.run("scontrol", "token", f"lifespan={seconds}", user=user).removeprefix("SLURM_JWT=")


def encoded(fields):
    return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")


def test_a_token_proves_its_own_user_and_no_other(cluster, log_in, settings):
    expired = token_of(cluster, "daemon", seconds=1)
    daemons, gamess = token_of(cluster, "daemon"), token_of(cluster, "games")
    header, claims, _ = daemons.split(".")
    renamed = f"{header}.{claims}.{gamess.split('.')[2]}"
    unsigned = f"{encoded({'alg': 'none', 'typ': 'JWT'})}.{claims}."
    refused = [("daemon", token) for token in (gamess, expired, renamed, unsigned, "daemon", "", None)]
    refused += [(name, daemons) for name in ("root", "Daemon", "1", "", None)]
    time.sleep(2)
    for settings.SLURM_API_VERSION in {"", min(version for version in API_VERSIONS if version >= "v0.0.38")}:
        assert [log_in(*credentials) for credentials in refused] == [401] * len(refused)
        assert log_in("daemon", daemons) == 200


def test_roots_token_can_claim_any_name(cluster, log_in):
    roots = token_of(cluster, "root")
    assert [log_in(name, roots) for name in ("root", "games", "no-such-user")] == [200] * 3


def test_after_login_the_tools_need_no_setting_until_logout(cluster, product, tmp_path):
    jobs = [cluster.submit("--gres=gpu:1", user=user) for user in ("root", "games")]
    cluster.wait_running(*jobs)
    product.run("sync-jobs")

    def gpustats(*arguments, **settings):
        env = cluster.env | {"HOME": str(tmp_path)} | settings
        return subprocess.run([PROGRAM, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True, umask=0)

    assert f"Logged in to {product.url} as root" in gpustats("login", "--url", product.url, SLURM_JWT="old").stdout
    (saved,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert "eyJ" not in saved.read_text()
    assert [gpustats("job", job).returncode for job in jobs] == [0, 1]
    elsewhere = f"http://127.0.0.1:{free_port()}"
    assert "your token was not sent" in gpustats("usage", GPUSTATS_URL=elsewhere).stderr

    def works(login):
        return product.request("/api/v1/jobs", {"x-api-key": json.loads(login)["token"]})[0] == 200

    first = saved.read_text()
    assert gpustats("login").returncode == 0
    second = saved.read_text()
    assert (works(first), works(second)) == (False, True)
    assert "Logged out" in gpustats("logout").stdout
    assert not saved.exists() and not works(second)

    saved.write_text(second)
    assert "run `gpustats login`" in gpustats("stats").stderr
    assert os.listdir(tmp_path) == [".config"]


def test_with_slurmctld_down_a_good_token_gets_503(cluster, log_in):
    """Keep this one last."""
    token = token_of(cluster, "daemon")
    cluster.cancel_all()
    cluster.cancel_all = lambda: None  # nothing will answer it
    cluster.run("scontrol", "shutdown", "slurmctld")
    wait_until(lambda: "UP" not in cluster.attempt("scontrol", "ping").stdout, "slurmctld has stopped")
    assert log_in("daemon", token) == 503
