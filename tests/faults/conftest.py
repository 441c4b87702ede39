import copy
import shutil
from pathlib import Path

import pytest

from tests.faults.site import DATABASE, END, RUNS, WHOLE, figures
from tests.support.product import MIDNIGHT as T
from tests.support.product import installed
from tests.support.services import postgres, prometheus, sql
from tests.support.workload import check_workload, load


@pytest.fixture(scope="package")
def source():
    with prometheus() as url:
        load(url, RUNS, T, END)
        yield url


@pytest.fixture(scope="package")
def database_server():
    with postgres() as url:
        yield url


@pytest.fixture(scope="package")
def install(source, database_server, tmp_path_factory):
    """Makes fresh installations, by copying one that is migrated."""
    server = database_server.removesuffix("/postgres")
    with installed(source) as on_sqlite, installed(source, **{DATABASE: database_server}) as on_postgres:

        def install(engine, **settings):
            product, folder = copy.copy(on_sqlite if engine == "sqlite" else on_postgres), tmp_path_factory.mktemp("s")
            shutil.copytree(product.folder, folder, dirs_exist_ok=True)
            if engine == "postgres":
                sql(f"{server}/template1", f"CREATE DATABASE {Path(folder).name} TEMPLATE postgres")
                settings[DATABASE] = f"{server}/{Path(folder).name}"
            product.folder = str(folder)
            product.env = product.env | {"HOME": product.folder, "GPUSTATS_DATA_DIR": product.folder} | settings
            return product

        yield install


@pytest.fixture(scope="package")
def undisturbed(install):
    product = install("sqlite")
    product.run(*WHOLE)
    with product.serving():
        check_workload(product, RUNS, T, END)
    return pytest.approx(figures(product), abs=0.001)  # an eighth of one sample
