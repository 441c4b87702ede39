"""What release 0.1.0 queued in Redis is still carried out after an upgrade."""

import json
import subprocess
import sys
import uuid
from base64 import b64encode

from redis import Redis

from tests.support.product import HOUR, MIDNIGHT, installed
from tests.support.services import free_port, prometheus, redis, sql, wait_until
from tests.support.stand_in import stand_in

PERIODIC = {
    "gpustats.ledger.capture.on_schedule": "capture",
    "gpustats.ledger.upkeep.on_schedule": "upkeep",
    "gpustats.ledger.slurm_sync.on_schedule": "slurm",
    "gpustats.policy.enforcing.on_schedule": "idle policy",
}
FINGERPRINT = "from gpustats.ledger.ingest import fetch\nwith fetch.reader() as source: print(source.fingerprint)"


def queue(store, task, *arguments):
    """Writes Celery's message by hand, so that it cannot follow a change in our code."""
    body = b64encode(json.dumps([arguments, {}, {}]).encode()).decode()
    delivery = {"exchange": "", "routing_key": "gpustats"}
    message = {
        "body": body,
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": task, "id": str(uuid.uuid4())},
        "properties": {"body_encoding": "base64", "delivery_tag": str(uuid.uuid4()), "delivery_info": delivery},
    }
    store.lpush("gpustats", json.dumps(message))


def test_a_plain_celery_worker_carries_out_old_messages():
    with (
        prometheus() as source,
        stand_in(lambda *_: (500, [])) as slurm,
        redis() as broker,
        Redis.from_url(broker) as store,
        installed(source, "postgres", REDIS_URL=broker) as product,
    ):
        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        made = float(sql(database, "SELECT extract(epoch FROM applied) FROM django_migrations ORDER BY id LIMIT 1"))
        fingerprint = product.run("shell", "--no-imports", "-c", FINGERPRINT).strip()
        queue(store, "gpustats.backfill", "outcome", MIDNIGHT + HOUR, fingerprint, str(made), False)
        for key in PERIODIC:
            queue(store, "gpustats.periodic", key)

        env = product.env | {
            "DJANGO_SETTINGS_MODULE": "gpustats.settings",
            "SLURM_SERVER": "127.0.0.1",
            "SLURM_SERVER_PORT": slurm.rpartition(":")[2],
            "GPUSTATS_IDLE_POLICY": "warn",
            "GPUSTATS_SMTP_URL": f"smtp://127.0.0.1:{free_port()}",  # no job runs, so nothing is sent
            "GPUSTATS_MAIL_FROM": "hpc@example.org",
        }
        # Without beat, so that only these messages can start a task.
        command = [sys.executable, "-m", "celery", "-A", "gpustats.celery", "worker", "--concurrency=1"]
        with subprocess.Popen(command, env=env, cwd=product.folder) as worker:
            try:
                wait_until(lambda: tasks_that_ran(database) >= set(PERIODIC.values()), "each task has run")
            finally:
                worker.terminate()
        assert store.get("outcome") == b"empty"


def tasks_that_ran(database):
    return set(sql(database, "SELECT name FROM gpustats_task WHERE runs > 0").splitlines())
