"""Chooses the tests for `make test-fast` and for the second run on PostgreSQL, and stops what the tests share."""

import pytest

from tests.support import fast, services


def pytest_addoption(parser):
    parser.addoption("--in-process", action="store_true", help="skip the tests that start programs, but for Prometheus")
    parser.addoption("--fast", action="store_true", help="as --in-process, without the tests that are marked slow")


def pytest_configure(config):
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
