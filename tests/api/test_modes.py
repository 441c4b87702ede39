"""Settings and outages that change how the original's routes answer."""

import contextlib
import json
import urllib.error
import urllib.request

import pytest

from tests.support.product import expect, installed
from tests.support.services import LOCAL, postgres

GETS = ("/api/gpu?job_id=101", "/api/gpu/report", "/api/gpu/node?name=g001")
FORWARDED = {"X-Forwarded-For": "192.0.2.1"}


@pytest.fixture(scope="module")
def product(source_with_rules):
    with installed(source_with_rules) as product:
        product.run("capture")
        yield product


def statuses(product, headers=None):
    return {product.request(path, headers)[1]["status"] for path in GETS}


@pytest.mark.parametrize(("mode", "local", "forwarded"), [("", 200, 401), ("true", 200, 200), ("false", 401, 401)])
def test_who_may_go_without_a_token(product, mode, local, forwarded):
    with product.serving(GPUSTATS_PUBLIC_API=mode):
        assert statuses(product, {}) == {local}
        for headers in (FORWARDED, {"Forwarded": "for=192.0.2.1"}, {"X-Real-IP": "192.0.2.1"}):
            assert statuses(product, headers) == {forwarded}
        assert forwarded == 200 or "GPUSTATS_PUBLIC_API" in product.request(GETS[0], FORWARDED)[1]["message"]
        assert statuses(product, FORWARDED | {"x-api-key": product.token}) == {200}
        assert statuses(product, {"Authorization": "Bearer wrong"}) == {401}
        assert product.request("/api/v1/jobs", {})[0] == 401


def test_the_gpu_routes_can_be_turned_off(product):
    with product.serving(NEXT_PUBLIC_ENABLE_GPU_UTILIZATION="false"):
        assert statuses(product) == {404} and product.request("/api/gpu", post=True)[0] == 404
        assert len(product.jobs()) == 5


def test_without_history_the_live_figures_remain(product):
    with product.serving(NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN="false"):
        assert statuses(product) == {200}
        expect(product.get(GETS[0])["data"], avgUtilization=72.5, totals=None)
        expect(product.get(GETS[1])["data"]["jobs"][0], avgUtilization=72.5, gpuCount=2, nodeNames=["g001"])
        assert {product.request(path)[0] for path in ("/api/gpu", "/api/v1/jobs")} == {404}
        assert product.request("/api/gpu", post=True)[0] == 404


def test_a_filter_on_a_label_that_the_rules_drop_skips_them(product):
    with product.serving(GPU_METRICS_CLUSTER="prod", GPU_METRICS_LABEL_FILTER='Hostname=~"g.*"'):
        expect(product.get(GETS[0])["data"], tier="direct", avgUtilization=72.5)
        assert [job["jobId"] for job in product.get(GETS[1])["data"]["jobs"]] == ["101", "103"]


def test_a_chosen_cluster_settles_an_id_that_two_have(product):
    with product.serving(GPU_METRICS_CLUSTER="prod"):
        expect(product.get("/api/gpu?job_id=103")["data"], tier="rules", avgUtilization=60, cluster="prod")
        assert product.request(GETS[2])[0] == 404


def test_with_no_prometheus_set_the_database_has_the_last_word(product):
    with product.serving(PROMETHEUS_URL=""):
        assert {product.get(path)["tier"] for path in GETS} == {"database"}
        assert {product.request(f"/api/gpu{path}")[0] for path in ("?job_id=9", "/node?name=nowhere")} == {404}


def test_other_methods_and_paths_are_json_errors(product):
    with product.serving():
        for method, path, code in [("PUT", "", 405), ("OPTIONS", "", 405), ("POST", "/node", 405), ("GET", "/", 404)]:
            with pytest.raises(urllib.error.HTTPError) as raised:
                LOCAL.open(urllib.request.Request(f"{product.url}/api/gpu{path}", method=method))
            assert raised.value.status == json.load(raised.value)["status"] == code


def test_live_figures_outlast_the_database(source):
    with contextlib.ExitStack() as database:
        url = database.enter_context(postgres())
        with installed(source, SLURM_JOB_METRICS_DATABASE_URL=url) as product, product.serving():
            database.close()
            assert statuses(product, {}) == {200}
            expect(product.request(GETS[0], {})[1]["data"], avgUtilization=72.5, tier="direct", totals=None)
            for path in ("/healthz", "/api/gpu", "/api/gpu?job_id=999"):
                assert product.request(path, {})[1]["status"] == 503
