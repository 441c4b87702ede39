"""A full disk leaves reads working, and shows in /healthz if the database is on it."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.db import OperationalError, connection

from tests.support.product import DATABASE_URL, PROGRAM, installed
from tests.support.services import free_port, running, sql

READS = ["/api/v1/jobs", "/api/v1/usage", "/api/v1/running", "/metrics"]


@contextlib.contextmanager
def serving_on_a_small_disk(product):
    """Yields the server's data folder: a tmpfs of 4 MB in its own mount namespace."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    folder, address = Path(product.folder, "small"), f"127.0.0.1:{free_port()}"
    folder.mkdir()
    script = "mount -t tmpfs -o size=4m none small && find . -maxdepth 1 -type f -exec cp {} small ';' && exec \"$@\""
    command = ["unshare", "-rm", "sh", "-c", script, "sh", PROGRAM, "serve", "--no-capture", "--bind", address]
    product.url = f"http://{address}"
    env = product.env | {"GPUSTATS_DATA_DIR": str(folder), "GPUSTATS_WEB_WORKERS": "1"}
    with running(command, f"{product.url}/healthz", env=env, cwd=product.folder) as server:
        yield Path(f"/proc/{server.pid}/root{folder}")


@pytest.mark.parametrize(("engine", "health"), [("sqlite", 503), ("postgres", 200)])
def test_a_full_data_folder_leaves_reads_working(engine, health):
    with installed(engine=engine) as product, serving_on_a_small_disk(product) as folder:
        with pytest.raises(OSError, match="No space"):
            (folder / "ballast").write_bytes(bytes(5 << 20))
        assert [product.request(path)[0] for path in READS] == [200] * len(READS)
        status, reply = product.request("/healthz")
        assert status == health and ("full" in json.dumps(reply)) == (health == 503)

        (folder / "ballast").unlink()
        assert product.request("/healthz")[0] == 200


def test_a_postgresql_that_refuses_writes_leaves_reads_working():
    with installed(engine="postgres") as product, product.serving():
        url = product.env[DATABASE_URL]
        name = url.rpartition("/")[2]
        others = f"pg_stat_activity WHERE datname = '{name}' AND pid <> pg_backend_pid()"
        sql(url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        sql(url, f"SELECT pg_terminate_backend(pid) FROM {others}")
        assert [product.request(path)[0] for path in READS] == [200] * len(READS)


def test_a_signed_in_user_needs_no_write(client, db):
    def refuse_writes(execute, statement, *rest):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            raise OperationalError("database or disk is full")
        return execute(statement, *rest)

    client.force_login(User.objects.create(username="admin", is_superuser=True))
    pages = ["/", "/jobs", "/nodes", "/usage", "/status"]
    with connection.execute_wrapper(refuse_writes):
        assert [client.get(path).status_code for path in pages] == [200] * len(pages)
