"""The totals over a page's rows."""

from gpustats.ledger.usage.entries import Amounts
from gpustats.ledger.usage.grouping import Line
from gpustats.reports import usage


def total(*parts):
    return usage.total({index: Line(sums=list(sums)) for index, sums in enumerate(parts)})


def test_a_total_is_rounded_once():
    too_small_to_show = Amounts(gpu=0.001, priced=1, cost=4e-7)
    added_up = total(*[too_small_to_show] * 3600)
    assert (added_up["gpuHours"], added_up["cost"]) == (0.001, 0.00144)


def test_what_no_row_knows_stays_unknown():
    measured_with_no_price = Amounts(gpu=3600, busy=900)
    priced_but_unmeasured = Amounts(allocated=3600, allocations=1, priced=1, cost=2)
    added_up = total(measured_with_no_price, priced_but_unmeasured)
    assert (added_up["cost"], added_up["wastedGpuHours"], added_up["wastedCost"]) == (2, 0.75, None)
    assert total()["avgUtilization"] is total()["wastedGpuHours"] is total()["cost"] is None
