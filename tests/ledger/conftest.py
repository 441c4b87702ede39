import time

import pytest

from tests.support.services import prometheus


@pytest.fixture(autouse=True)
def _database(db):
    pass


@pytest.fixture
def source(settings):
    with prometheus() as settings.PROMETHEUS_URL:
        yield settings.PROMETHEUS_URL


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(time, "time", lambda: moment)
