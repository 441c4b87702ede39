"""Chooses the tests for `make test-fast` and for the second run on PostgreSQL, and stops what the tests share."""

import signal

import pytest
from django.db import connection

from tests.support import fast, services


def pytest_addoption(parser):
    parser.addoption("--in-process", action="store_true", help="skip the tests that start programs, but for Prometheus")
    parser.addoption("--fast", action="store_true", help="as --in-process, without the tests that are marked slow")


def pytest_configure(config):
    # A run in the background ignores Ctrl-C. So would the programs that tests start, and then wait for.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "slow: left out of `make test-fast`, though it starts no program")
    config.addinivalue_line("markers", "both_databases: `make test` runs it in-process on PostgreSQL too")
    if config.getoption("--in-process") or config.getoption("--fast"):
        config.pluginmanager.register(fast.InProcessOnly())
    if config.getoption("--fast"):
        config.pluginmanager.register(fast.TimeLimit())


def pytest_itemcollected(item):
    if item.path.is_relative_to(item.config.rootpath / "tests/ledger"):
        item.add_marker(pytest.mark.both_databases)


def pytest_unconfigure():
    services.SHARED.close()


@pytest.fixture(autouse=True)
def _empty_legacy_table(request):
    """Django's flush misses this table, which has no model. A later test would adopt its rows as snapshots."""
    marker = request.node.get_closest_marker("django_db")
    commits = {"live_server", "transactional_db"} & set(request.fixturenames)
    if not (commits or (marker and marker.kwargs.get("transaction"))):
        yield
        return
    request.getfixturevalue("transactional_db")
    yield
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM job_gpu_metrics")
