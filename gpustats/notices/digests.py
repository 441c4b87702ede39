"""The weekly digest: what a person and the accounts that they lead used, and the change since the week before."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import F

from gpustats.access.leaders import accounts_led_by
from gpustats.access.models import Grant
from gpustats.accounting import figures
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Hour, Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage import totals
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.grouping import Line
from gpustats.lib import times
from gpustats.notices import fairness
from gpustats.notices.letters import Draft, one_line
from gpustats.notices.models import Kind
from gpustats.reports import common_findings
from gpustats.reports.costs import costs, unpriced_hours
from jobs.models import Coordinator

MOST_ROWS = 10  # of accounts, and of members
LEAST_READ_PART = 0.95  # of a week's hours, for it to be compared with another


@dataclass(frozen=True)
class Week:
    """From Monday to Sunday, in the site's time zone."""

    monday: date

    @classmethod
    def of(cls, moment: float) -> "Week":
        day = times.day_of(moment)
        return cls(day - timedelta(days=day.weekday()))

    @property
    def sunday(self) -> date:
        return self.monday + timedelta(days=6)

    @property
    def start(self) -> float:
        return times.midnight(self.monday)

    @property
    def end(self) -> float:
        return times.midnight(self.monday + timedelta(weeks=1))

    @property
    def previous(self) -> "Week":
        return Week(self.monday - timedelta(weeks=1))

    def was_read(self) -> bool:
        """Returns whether the ledger has the week. Where it does not, no usage does not mean that there was none."""
        whole_hours = Hour.objects.filter(start__gte=self.start, start__lt=self.end, read_until__gte=F("start") + HOUR)
        return whole_hours.count() >= LEAST_READ_PART * (self.end - self.start) / HOUR


class Row(NamedTuple):
    """A person's or an account's week. Each change is "" where it is unknown."""

    name: str
    jobs: int
    hours: float
    hours_change: str
    utilization: float | None
    utilization_change: str
    cost: float | None
    cost_change: str
    unpriced_hours: float | None


def readers(week: Week) -> list[str]:
    """Returns everyone who may have something to read: those who ran a job, and the leaders."""
    jobs = Job.objects.filter(job_search.overlapping(week.start, week.end))
    names = set(jobs.values_list("user", flat=True).distinct())
    names.update(Grant.objects.values_list("user_name", flat=True))
    if settings.COORDINATORS_LEAD:
        names.update(Coordinator.objects.values_list("user", flat=True))
    return sorted(names - {""})


@one_state()
def draft(user: str, week: Week) -> Draft | None:
    """Returns a person's digest, or None if neither they nor their accounts had GPU time in the week."""
    own_scope = Scope(user=user)
    led_scope = Scope(user=user, accounts=tuple(sorted(accounts_led_by(user))))
    is_comparable = week.was_read() and week.previous.was_read()
    own = _rows(own_scope, "user", week, is_comparable)
    accounts = _rows(led_scope, "account", week, is_comparable) if led_scope.accounts else []
    if not any(row.hours for row in own + accounts):
        return None
    members = _rows(led_scope, "user", week, is_comparable) if accounts else []
    context = {
        "week": week,
        "is_comparable": is_comparable,
        "own": own,
        "has_costs": any(row.cost is not None for row in own + accounts),
        "changes": _changes(own_scope, week),
        "accounts": accounts[:MOST_ROWS],
        "more_accounts": len(accounts[MOST_ROWS:]),
        "members": members[:MOST_ROWS],
        "more_members": len(members[MOST_ROWS:]),
    }
    whose = "Your group's" if accounts else "Your"
    return Draft(Kind.DIGEST, f"{whose} GPU use in the week of {week.monday}", context)


def _changes(scope: Scope, week: Week) -> list[common_findings.CommonFinding]:
    """Returns what would save most in the jobs that ended in the week, so that no job is brought up twice."""
    ended = scope.jobs().filter(closed_at__gt=week.start, closed_at__lte=week.end)
    changes = common_findings.best_changes(scope, fairness.with_sure_waste(ended), week.start, week.end)
    return [change for change in changes if change["gpuHours"]]


def _rows(scope: Scope, by: str, week: Week, is_comparable: bool) -> list[Row]:
    """Returns the largest first. Whoever stopped since the week before has a row too."""
    lines = _usage(scope, by, week)
    earlier_lines = _usage(scope, by, week.previous) if is_comparable else {}
    rows = []
    for name in lines.keys() | earlier_lines.keys():
        earlier = earlier_lines.get(name, Line()).amounts if is_comparable else None
        rows.append(_row(name, lines.get(name, Line()), earlier))
    return sorted(rows, key=lambda row: (-row.hours, row.name))


def _usage(scope: Scope, by: str, week: Week) -> dict[Any, Line]:
    """Returns the usage of the scope's accounts or, if it has none, its user's."""
    lines = totals.usage(scope, JobFilter(account=scope.accounts or None, start=week.start, end=week.end), by)
    return {name: line for name, line in lines.items() if line.amounts.billed}


def _row(name: str, line: Line, earlier: Amounts | None) -> Row:
    sums = line.amounts
    hours_change = utilization_change = cost_change = ""
    if earlier is not None:
        hours_change = _change(sums.billed / HOUR, earlier.billed / HOUR, ",.1f")
        utilization_change = _change(_utilization(sums), _utilization(earlier), ".1f", " points")
        if sums.priced or earlier.priced:
            cost_change = _change(_whole_cost(sums), _whole_cost(earlier), ",.2f")
    return Row(
        name=one_line(name) or "(unknown)",
        jobs=line.jobs,
        hours=figures.hours(sums.billed),
        hours_change=hours_change,
        utilization=_utilization(sums),
        utilization_change=utilization_change,
        cost=costs(sums, None)["cost"],
        cost_change=cost_change,
        unpriced_hours=unpriced_hours(sums),
    )


def _utilization(sums: Amounts) -> float | None:
    """Returns None where too little was measured for the mean to speak for the week."""
    coverage = figures.coverage(sums.measured, sums.held, bool(sums.allocations)) or 0
    return figures.percent(sums.busy, sums.gpu) if coverage >= figures.LOWEST_GRADED_COVERAGE_PERCENT else None


def _whole_cost(sums: Amounts) -> float | None:
    """Returns None if some time had no price, or a site's first price would read as a jump in use."""
    return None if sums.unpriced or (sums.billed and not sums.priced) else sums.cost


def _change(now: float | None, before: float | None, number_format: str, unit: str = "") -> str:
    if now is None or before is None:
        return ""
    size = format(abs(now - before), number_format)
    if size == format(0, number_format):
        return "no change"
    return f"{'up' if now > before else 'down'} {size}{unit}"
