"""What a writer commits in the middle of a request changes nothing in its answer."""

import threading
from datetime import date

import pytest
from django.db import connection

from gpustats.access.callers import Caller
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Day, Price
from gpustats.ledger.usage import rollups
from gpustats.reports.usage import usage_shape
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, record, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T

DAY = 24 * HOUR
pytestmark = pytest.mark.django_db(transaction=True)


def cost():
    rows = usage_shape(Caller("root", "admin"), JobFilter(), "cluster")["results"]
    return sum(row["cost"] for row in rows)


def cost_with_a_write_before_query(number, write):
    """Returns the cost, and whether the request had that many queries."""
    queries, failures = [], []

    def in_another_connection():
        try:
            write()
        except Exception as error:
            failures.append(error)
        finally:
            connection.close()

    def before_each(execute, sql, *arguments):
        queries.append(sql)
        if len(queries) == number:
            writer = threading.Thread(target=in_another_connection)
            writer.start()
            writer.join()
        return execute(sql, *arguments)

    with connection.execute_wrapper(before_each):
        total = cost()
    assert not failures
    return total, len(queries) >= number


@pytest.fixture(autouse=True)
def _price(_database):
    Price.objects.create(per_gpu_hour=1, since=date(2020, 1, 1))


def test_job_that_is_linked_meanwhile_is_billed_once():
    for number in range(1, 40):
        raw_id, start = str(number), T + number * HOUR
        settle(publish([Run(raw_id, gpus("a"), start, start + 1800, 50, all_metrics=False)]), start, start + HOUR)
        total, was_interrupted = cost_with_a_write_before_query(
            number, lambda raw_id=raw_id, start=start: record(raw_id, start, start + 1800)
        )
        assert total == pytest.approx(number / 2, abs=0.01)
        if not was_interrupted:
            break
    assert 4 < number < 39


@pytest.mark.slow
def test_rollups_that_are_rebuilt_meanwhile_lose_no_day():
    record("1", T - 5 * DAY, T, "a")

    def begin_to_rebuild():
        Day.objects.all().delete()
        rollups.catch_up(budget=0)

    for number in range(1, 60):
        rollups.catch_up()
        assert rollups.within(0, T)
        total, was_interrupted = cost_with_a_write_before_query(number, begin_to_rebuild)
        assert total == 120
        if not was_interrupted:
            break
    assert 4 < number < 59
