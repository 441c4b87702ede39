"""The lock drops the rolled-up days that a write outdates."""

import pytest

from gpustats.ledger import lock
from gpustats.ledger.models import Day
from gpustats.lib.times import DAY


@pytest.fixture(autouse=True)
def _five_days(_database):
    for number in range(5):
        Day.objects.create(start=number * DAY, end=(number + 1) * DAY, basis="built")


def days_left():
    return [day.start / DAY for day in Day.objects.order_by("start")]


def test_days_go_from_the_earliest_change_on():
    with lock.writing():
        lock.note_change([4.5 * DAY, 2.5 * DAY])
        lock.note_change([])
        lock.note_change([3.5 * DAY])
    assert days_left() == [0, 1]


def test_span_takes_only_its_own_days():
    with lock.writing():
        lock.note_spans([(0.5 * DAY, 0.6 * DAY), (2.5 * DAY, 3.5 * DAY)])
    assert days_left() == [1, 4]


def test_day_that_is_being_built_goes_too():
    with lock.writing():
        Day.objects.create(start=5 * DAY, end=6 * DAY)
    assert days_left() == [0, 1, 2, 3, 4, 5]
    with lock.writing():
        lock.note_change([5.5 * DAY])
    assert days_left() == [0, 1, 2, 3, 4]


def test_savepoint_that_fails_takes_back_only_its_own_changes():
    with lock.writing():
        with lock.savepoint():
            lock.note_change([3.5 * DAY])
        with pytest.raises(ValueError), lock.savepoint():
            lock.note_change([0])
            Day.objects.filter(start=0).delete()
            raise ValueError
    assert days_left() == [0, 1, 2]


def test_write_that_fails_leaves_nothing_for_the_next():
    with pytest.raises(ValueError), lock.writing():
        lock.note_change([0])
        raise ValueError
    with lock.writing():
        pass
    assert days_left() == [0, 1, 2, 3, 4]


def test_change_cannot_be_noted_without_the_lock():
    with pytest.raises(LookupError):
        lock.note_change([0])
