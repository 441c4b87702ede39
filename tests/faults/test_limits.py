"""The limits that docs/reference/faults.md states: what is within them works, and what is beyond is refused by name."""

from pathlib import Path

import pytest
import requests

from tests.support.clock import Clock
from tests.support.product import MIDNIGHT as T


@pytest.fixture(scope="module")
def product(install):
    product = install("sqlite")
    Clock(product, T + 600)  # so that the dry runs fall in one minute
    product.run("capture")
    with product.serving():
        yield product


@pytest.mark.parametrize(
    ("within", "beyond", "said"),
    [
        ("jobs?limit=1000", "jobs?limit=1001", "1000"),
        ("jobs?search=" + "x" * 300, "jobs?search=" + "x" * 301, "300 characters"),
        ("jobs?from=1970-01-01&to=2199-12-31", "jobs?to=2200-01-02", "between 1970 and 2200"),
        ("capacity?from=1970-01-01&to=2199-12-31", "capacity?from=1900-01-01", "between 1970 and 2200"),
    ],
    ids=["page", "text", "time", "capacity"],
)
def test_a_parameter_has_a_limit(product, within, beyond, said):
    product.get(f"/api/v1/{within}")
    status, body = product.request(f"/api/v1/{beyond}")
    assert status == 400 and said in body["message"]


def test_usage_by_day_covers_ten_years_at_most(product):
    old = "JobID|Cluster|User|State|Submit|Start|End|NodeList|AllocTRES\n"
    old += "1|hpc|ana|COMPLETED|1100000000|1100000000|1100003600|a|gres/gpu=1\n"
    Path(product.folder, "old").write_text(old)
    product.run("import-jobs", "old")
    assert len(product.get("/api/v1/usage?by=day&from=2004-01-01&to=2014-01-01")["results"]) == 1
    status, body = product.request("/api/v1/usage?by=day")
    assert status == 400 and "3700 days" in body["message"]


def test_a_backfill_covers_ten_years_at_most(product):
    done = product.attempt("backfill", "--from", "3700d")
    assert done.returncode == 1 and "over 10 years" in done.stderr


def test_a_request_has_a_largest_size(product):
    assert product.request("/api/v1/jobs?unused=" + "x" * 4000)[0] == 200
    status, body = product.request("/api/v1/jobs?unused=" + "x" * 4100)
    assert status in (400, 414) and "too large" in body  # by gunicorn's version
    assert product.request("/healthz", {"X-Long": "x" * 8000})[0] == 200
    assert product.request("/healthz", {"X-Long": "x" * 8200})[0] == 431

    with requests.Session() as browser:
        browser.trust_env = False
        browser.get(f"{product.url}/signin")
        form = {"csrfmiddlewaretoken": browser.cookies["gpustats_csrf"], "username": "ana", "password": "wrong"}
        assert browser.post(f"{product.url}/signin", form | {"unused": "x" * 990_000}).status_code == 200
        refused = browser.post(f"{product.url}/signin", form | {"unused": "x" * 1_000_001})
    assert refused.status_code == 400 and "too large" in refused.text


def test_there_are_twenty_dry_runs_a_minute(product):
    replies = [product.request("/api/gpu?dry_run=true", post=True) for _ in range(21)]
    assert [status for status, _ in replies] == [200] * 20 + [429]
    assert "20 dry runs" in replies[-1][1]["message"] and 0 < replies[-1][1]["nextCaptureIn"] <= 60
