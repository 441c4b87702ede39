"""Known jobs, through real servers and the installed command."""

import pytest

from tests.support.cases import CASES
from tests.support.product import HOUR, expect, installed
from tests.support.product import MIDNIGHT as T
from tests.support.services import prometheus, write
from tests.support.workload import check_workload, load, simulate


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def product(request):
    with prometheus() as url, installed(url, request.param) as product:
        write(url, [one for series, _ in CASES.values() for one in series])
        product.backfill(T - HOUR, T + 6 * HOUR)
        with product.serving():
            yield product


@pytest.mark.parametrize("name", CASES)
def test_figures(product, name):
    for key, figures in CASES[name][1].items():
        _, job_id, *cluster = key.split("_")
        expect(product.job(job_id, **({"cluster": cluster[0]} if cluster else {})), **figures)


def test_every_job_of_a_busy_cluster_gets_the_figures_of_its_samples():
    end = T + 3 * HOUR
    runs = simulate(128, T, end, seed=1)
    with prometheus() as url, installed(url) as product:
        load(url, runs, T, end)
        product.backfill(T - HOUR, end + HOUR)
        with product.serving():
            check_workload(product, runs, T, end)
