"""Known jobs, through real servers and the installed command."""

import shutil

import pytest

from tests.support.cases import CASES
from tests.support.product import HOUR, expect, installed
from tests.support.product import MIDNIGHT as T
from tests.support.services import prometheus, victoria_metrics, write, write_to_victoria
from tests.support.workload import check_workload, load, simulate

ON_VICTORIA = {
    "job_36": dict(coveragePct=100, energyKwh=(0.15, 0.005)),  # it does not store NaN, so the job is seen later
    "job_38": dict(coveragePct=(100, 0.15)),  # two staleness markers in a row look like a blank reading
}


@pytest.fixture(scope="module", params=["sqlite", "postgres", "victoria-metrics"])
def product(request):
    server, store, engine = prometheus, write, request.param
    if request.param == "victoria-metrics":
        if not shutil.which("victoria-metrics"):
            pytest.skip("needs VictoriaMetrics")
        server, store, engine = victoria_metrics, write_to_victoria, "sqlite"
    with server() as url, installed(url, engine) as product:
        store(url, [one for series, _ in CASES.values() for one in series])
        product.backfill(T - HOUR, T + 6 * HOUR)
        product.differences = ON_VICTORIA if server is victoria_metrics else {}
        with product.serving():
            yield product


@pytest.mark.parametrize("name", CASES)
def test_figures(product, name):
    for key, figures in CASES[name][1].items():
        _, job_id, *cluster = key.split("_")
        figures = figures | product.differences.get(key, {})
        expect(product.job(job_id, **({"cluster": cluster[0]} if cluster else {})), **figures)


def test_every_job_of_a_busy_cluster_gets_the_figures_of_its_samples():
    end = T + 3 * HOUR
    runs = simulate(128, T, end, seed=1)
    with prometheus() as url, installed(url) as product:
        load(url, runs, T, end)
        product.backfill(T - HOUR, end + HOUR)
        with product.serving():
            check_workload(product, runs, T, end)
