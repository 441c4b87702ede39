import contextlib

import pytest

from tests.faults.site import END, RUNS, WHOLE, figures
from tests.support.product import MIDNIGHT as T
from tests.support.product import installed
from tests.support.services import prometheus, shared_postgres
from tests.support.workload import check_workload, load


@pytest.fixture(scope="package")
def source():
    with prometheus() as url:
        load(url, RUNS, T, END)
        yield url


@pytest.fixture(scope="package")
def database_server():
    return shared_postgres()


@pytest.fixture(scope="package")
def install(source):
    """Makes fresh installations, which last until these tests end."""
    with contextlib.ExitStack() as stack:

        def install(engine, **settings):
            return stack.enter_context(installed(engine=engine, **{"PROMETHEUS_URL": source} | settings))

        yield install


@pytest.fixture(scope="package")
def undisturbed(install):
    product = install("sqlite")
    product.run(*WHOLE)
    with product.serving():
        check_workload(product, RUNS, T, END)
    return pytest.approx(figures(product), abs=0.001)  # an eighth of one sample
