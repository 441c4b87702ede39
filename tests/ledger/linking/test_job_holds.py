from gpustats.accounting.holds import Hold
from gpustats.ledger import lock
from gpustats.ledger.linking import job_holds
from gpustats.ledger.linking.job_holds import JobHold
from gpustats.ledger.models import Day, Job


def store(*ends):
    """Replaces a job's holds with ones from time 10 to each end, and returns the start of each day that is kept."""
    Job.objects.update_or_create(id=1, defaults={"end": max(ends)})
    Day.objects.all().delete()
    Day.objects.bulk_create(Day(start=start, end=start + 100, basis="built") for start in (0, 100, 200))
    with lock.writing():
        job_holds.replace([1], [JobHold(1, Hold(10, end, "a", "", 1)) for end in ends])
    return list(Day.objects.order_by("start").values_list("start", flat=True))


def test_hold_whose_end_moves_keeps_its_earlier_days():
    store(250)
    assert store(260) == [0, 100]


def test_two_new_holds_with_one_start_make_their_first_day_stale():
    assert store(250, 260) == []
