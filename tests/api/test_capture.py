"""POST /api/gpu"""

from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest

from tests.support.product import expect, installed
from tests.support.services import LOCAL, free_port


def post(product, headers, query=""):
    status, body = product.request(f"/api/gpu{query}", headers, post=True)
    assert status == body["status"]
    return body


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_the_capture_token_starts_one_capture_a_minute(source, engine):
    settings = {"GPU_METRICS_CLUSTER": "dev", "GPU_METRICS_CAPTURE_TOKEN": "s3cret"}
    with installed(source, engine, **settings) as product, product.serving():
        for headers in ({}, {"x-api-key": "wrong"}, {"Authorization": "Basic s3cret"}, None):
            expect(post(product, headers), status=401)
        key = {"x-api-key": "s3cret"}
        assert product.request("/api/v1/jobs", key)[0] == 401
        expect(post(product, key, "?dry_run=perhaps"), status=400)

        rehearsal = post(product, key, "?dry_run=true")
        expect(rehearsal, dryRun=True, captured=3, updated=0)
        expect(rehearsal["debug"]["jobs"][0], jobId="101", action="insert", gpuCount=2, hostnames=["g001"])
        assert product.jobs() == []

        with ThreadPoolExecutor() as pool:
            replies = pool.map(lambda _: post(product, {"Authorization": "Bearer s3cret"}), range(4))
        done, *refused = sorted(replies, key=lambda reply: reply["status"])
        expect(done, status=200, message="GPU metrics capture complete", captured=3, updated=0, markedComplete=0)
        expect(done, selector='hpc_job!="0", hpc_job!="", cluster="dev"', selectorSource="metrics-env")
        assert [(one["status"], one["rateLimited"]) for one in refused] == [(429, True)] * 3
        assert all(0 < one["nextCaptureIn"] <= 60 for one in refused)
        assert {job["action"] for job in post(product, key, "?dry_run=true")["debug"]["jobs"]} == {"update"}


def test_without_a_capture_token_admins_and_local_callers_may_capture(source):
    settings = {"GPU_METRICS_LABEL_FILTER": 'cluster="dev"', "GPU_METRICS_CAPTURE_LABEL_FILTER": 'cluster="prod"'}
    with installed(source, **settings) as product, product.serving():
        expect(post(product, {"X-Forwarded-For": "192.0.2.1"}), status=401)
        expect(post(product, {"x-api-key": product.new_token("wall", "viewer")}), status=403)
        product.run("capture")  # does not count toward the limit
        expect(post(product, None), status=200, captured=0, selectorSource="capture-env")
        with pytest.raises(HTTPError) as raised:
            LOCAL.open(f"{product.url}/api/gpu", b"")
        assert raised.value.status == 429 and 0 < int(raised.value.headers["Retry-After"]) <= 60
        assert {job["cluster"] for job in product.jobs()} == {"prod"}


def test_a_failed_capture_can_be_tried_again_at_once():
    with installed(f"http://127.0.0.1:{free_port()}") as product, product.serving():
        for _ in range(2):
            reply = post(product, {})
            assert reply["status"] == 503 and "PROMETHEUS_URL" in reply["message"]
