"""Every route's replies, with their errors and nulls, fit what /api/schema says of them."""

import os
import pwd
import time
from datetime import UTC, date, datetime

import pytest
from django.core.cache import cache
from django.test import Client
from jsonschema import Draft202012Validator

from gpustats.access import slurm_login
from gpustats.access.models import Origin, Role, Token
from gpustats.ledger.health import checking
from gpustats.ledger.models import Job, Price, State, XidEvent
from gpustats.ledger.usage.grouping import KEYS
from tests.support import ledger
from tests.support.accounts import set_budget
from tests.support.product import MIDNIGHT
from tests.support.running import running_jobs
from tests.support.services import free_port


def to_json_schema(node, is_closed):
    """Turns OpenAPI's `nullable` into JSON Schema. If closed, a field that is not described is a fault."""
    if isinstance(node, list):
        return [to_json_schema(item, is_closed) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {key: to_json_schema(value, is_closed) for key, value in node.items() if key != "nullable"}
    if is_closed and "properties" in node:
        schema["additionalProperties"] = False
    return {"anyOf": [schema, {"type": "null"}]} if node.get("nullable") else schema


class Api:
    """A client that checks each reply against the schema, and notes which operations it has seen succeed."""

    def __init__(self):
        self.paths = Client().get("/api/schema").json()["paths"]
        self.succeeded = set()
        self.secrets = {None: ""}
        for role in (Role.ADMIN, Role.METRICS):
            token = Token(name=role, role=role)
            self.secrets[role] = token.set_secret()
            token.save()

    def operations(self):
        return {(method, path) for path, methods in self.paths.items() for method in methods}

    def ask(self, path, query="", status=200, method="get", role=Role.ADMIN, our_id=1, month="2025-03"):
        url = f"{path.format(id=our_id, array_id=our_id, uuid=our_id, month=month)}?{query}"
        reply = Client().generic(method.upper(), url, headers={"x-api-key": self.secrets[role]})
        assert reply.status_code == status, (url, reply.content)
        described = self.paths[path][method]["responses"][str(status)]["content"][reply["Content-Type"]]["schema"]
        # Errors may say more, such as the clusters to choose from.
        for is_closed in {False, status == 200}:
            Draft202012Validator(to_json_schema(described, is_closed)).validate(reply.json())
        if status == 200:
            self.succeeded.add((method, path))
        return reply.json()


@pytest.fixture
def api(db, settings, source):
    settings.PROMETHEUS_URL = source
    settings.PUBLIC_API = "false"
    cache.clear()
    return Api()


def store_jobs():
    """Stores the running jobs, of which Slurm knows one, and a job that ended without a sample."""
    now = int(time.time()) // 60 * 60
    ledger.settle(running_jobs(), now - 1800, now)
    State.objects.update(horizon=now, cursor=now)
    XidEvent.objects.create(cluster="dev", node="g002", gpu="0", time=now - 600, code=79)
    ledger.record("102", now - 1800, None, "g002", cluster="dev", seen_at=now)
    ledger.record("7", now - 1500, now - 600, "silent", cluster="dev", cpus=2, cpu_seconds=90)


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["direct", "database"])
def test_every_route_answers_as_described(api, settings, tier, tmp_path, monkeypatch):
    store_jobs()
    checking.catch_up()
    api.ask("/api/gpu", "dry_run=true", method="post")
    if tier == "database":
        settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    else:
        Price.objects.create(since="2020-01-01", per_gpu_hour=2)

    assert api.ask("/api/gpu", "job_id=102")["data"]["tier"] == tier
    api.ask("/api/gpu")
    api.ask("/api/gpu/report", "cluster=dev")
    api.ask("/api/gpu/report", "job_id=102")
    api.ask("/api/gpu/node", "name=g001")
    assert api.ask("/api/v1/running")["results"]
    assert api.ask("/api/v1/capacity")["results"]
    assert api.ask("/api/v1/jobs", "limit=1")["next"]
    for by in KEYS:
        assert api.ask("/api/v1/usage", f"by={by}")["results"]
    month = api.ask("/api/v1/statements")["results"][-1]["month"]
    assert bool(api.ask("/api/v1/statements/{month}", month=month)["accounts"]) == (tier == "direct")
    assert bool(api.ask("/api/v1/statements/{month}/jobs", month=month)["results"]) == (tier == "direct")

    details = {}
    for job in Job.objects.all():
        details[job.raw_id] = api.ask("/api/v1/jobs/{id}", our_id=job.id)
        api.ask("/api/v1/jobs/{id}/timeline", our_id=job.id)
    assert details["102"]["devices"] and details["102"]["runs"] and details["102"]["end"] is None
    assert details["7"]["totals"]["avgUtilization"] is None
    assert (details["102"]["totals"]["cost"] is None) == (tier == "database")
    ask_of_the_fleet(api)
    ask_of_own_work(api, settings, tmp_path)
    log_in_and_out(api, settings, monkeypatch)
    assert api.succeeded == api.operations()


def ask_of_the_fleet(api):
    assert api.ask("/api/v1/waits")["results"]
    assert api.ask("/api/v1/planning")["results"]
    api.ask("/api/v1/gpus/{uuid}", our_id=api.ask("/api/v1/gpus")["results"][0]["uuid"])
    set_budget("physics", 100, "money", date(2020, 1, 1), date(2199, 1, 1))
    assert api.ask("/api/v1/budgets")["results"]


def ask_of_own_work(api, settings, folder):
    settings.LOG_ROOTS = [str(folder)]
    (folder / "out").write_text("epoch 1")
    fields = dict(user=pwd.getpwuid(os.getuid()).pw_name, work_dir=str(folder), stdout="out", is_batch=True)
    ledger.record("9", MIDNIGHT, MIDNIGHT + 60, "silent", cluster="dev", display_id="8_1", **fields)
    assert api.ask("/api/v1/arrays/{array_id}", our_id=8)["tasks"] == 1
    our_id = Job.objects.get(raw_id="9").id
    assert api.ask("/api/v1/jobs/{id}/log", our_id=our_id)["text"] == "epoch 1"
    api.ask("/api/v1/jobs/{id}/log-files", our_id=our_id)


def log_in_and_out(api, settings, monkeypatch):
    token = Token(name="ana", role=Role.USER, origin=Origin.LOGIN, expires=datetime(2199, 1, 1, tzinfo=UTC))
    secret = token.set_secret()
    token.save()
    settings.SLURM_LOGIN = True
    monkeypatch.setattr(slurm_login, "log_in", lambda *_: (token, secret))  # tests/access has it with real Slurm
    api.secrets[Role.USER] = api.ask("/api/v1/login", method="post", role=None)["token"]
    api.ask("/api/v1/logout", method="post", role=Role.USER)


def test_an_empty_database_answers_as_described(api):
    assert api.ask("/api/v1/jobs") == {"results": [], "next": None}
    assert api.ask("/api/v1/usage")["capturedUntil"] is None
    assert api.ask("/api/v1/capacity")["results"] == []
    assert {job["id"] for job in api.ask("/api/v1/running")["results"]} == {None}
    api.ask("/api/gpu", status=404)
    api.ask("/api/gpu", "job_id=101")
    api.ask("/api/gpu/report", "cluster=dev")


def test_every_route_refuses_as_described(api, settings):
    api.ask("/api/v1/login", status=404, method="post", role=None)
    api.ask("/api/v1/logout", status=401, method="post", role=None)
    for method, path in api.operations() - {("post", "/api/v1/login"), ("post", "/api/v1/logout")}:
        api.ask(path, status=401, method=method, role=None)
        api.ask(path, status=403, method=method, role=Role.METRICS)
        if path.endswith("id}") or "{id}" in path:
            api.ask(path, status=404)
        elif path.startswith(("/api/v1/statements", "/api/v1/budgets")):
            api.ask(path, "format=xml", status=400)
        else:
            api.ask(path, f"cluster={'x' * 301}", status=400, method=method)
    api.ask("/api/gpu", "job_id=103", status=409)
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    api.ask("/api/gpu", "job_id=999", status=503)


def test_too_many_dry_runs_are_refused_as_described(api, monkeypatch):
    monkeypatch.setattr(cache, "add", lambda *arguments: False)  # every turn of this minute is taken
    api.ask("/api/gpu", "dry_run=true", status=429, method="post")
