"""Usage by job comes in pages or as a stream, with the rows that it has when added up whole."""

import csv
import io
import json

import pytest

from gpustats.access.callers import Caller
from gpustats.ledger import bulk
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Price
from gpustats.reports import params, usage
from gpustats.web.views import usage as usage_page
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sacct import load, row
from tests.web.conftest import signed_in  # noqa: F401

# ruff: noqa: F811
pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
BY_JOB = "/api/v1/usage?by=job"


@pytest.fixture(autouse=True)
def site(db, monkeypatch):
    monkeypatch.setattr(bulk.batches, "__defaults__", (4,))
    Price.objects.create(per_gpu_hour="2", since="2020-01-01")
    load(
        *(row(job, seconds=(1 + job % 4) * HOUR, Account="biology" if job % 3 else "arts") for job in range(1, 12)),
        row(20, State="REQUEUED", Account="biology"),
        row(20, start=T + 2 * HOUR, seconds=9 * HOUR, Account="arts"),
    )


@pytest.mark.parametrize(("name", "role", "count"), [("admin", "admin", 12), ("leader", "user", 9)])
def test_pages_the_stream_and_the_csv_have_every_row_in_order(signed_in, monkeypatch, name, role, count):
    client = signed_in(name)
    whole = usage.usage_shape(Caller(name, role), JobFilter(), "job")
    assert len(whole["results"]) == count
    assert client.get(BY_JOB).json() == whole

    paged, url = [], f"{BY_JOB}&limit=3"
    while url:
        reply = client.get(url).json()
        assert 0 < len(reply["results"]) <= 3
        paged, url = paged + reply["results"], reply["next"]
    assert paged == whole["results"]

    lines = csv.DictReader(io.StringIO(client.get(f"{BY_JOB}&format=csv").getvalue().decode()))
    assert [line["key"] for line in lines] == [job["key"] for job in paged]

    monkeypatch.setattr(params, "LARGEST_PAGE", 5)
    streamed = client.get(BY_JOB)
    assert streamed.streaming and json.loads(streamed.getvalue()) == whole


def test_each_page_adds_up_to_the_same_total(signed_in, monkeypatch):
    monkeypatch.setattr(usage_page, "MOST_ROWS", 5)
    admin = signed_in("admin")
    keys = []
    for page in (1, 2, 3):
        shown = admin.get(f"/usage?by=job&page={page}").context
        keys += [job["key"] for job in shown["rows"]]
        assert sum(job["cost"] for job in shown["rows"]) + shown["rest"]["cost"] == shown["total"]["cost"] == 78
        assert (shown["total"]["jobs"], bool(shown["previous"]), bool(shown["next"])) == (12, page > 1, page < 3)
    assert keys[0] == "20" and len(set(keys)) == 12
    assert admin.get("/usage?by=job&page=0").status_code == 400
