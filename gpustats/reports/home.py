"""What a person's home page tells: their jobs now, their month, and what to change. A leader gets it for the group."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.billing import budget_use
from gpustats.billing.budget_use import Standing
from gpustats.billing.models import Budget
from gpustats.ledger import arrays, folding, job_search, reviews
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.reports import budgets, common_findings, folded_jobs, usage
from gpustats.reports.common_findings import CommonFinding
from gpustats.reports.waiting import Waiting, still_reported_since, why_waiting
from jobs import accounts
from jobs.record import WAITING

MOST_JOBS_LISTED = 10  # of those that run, and of those that wait
MOST_MEMBERS_LISTED = 200
ADVICE_DAYS = 30  # not the month, which has no jobs on its first day
WAITS = Q(state__in=sorted(WAITING))


class WaitingJob(NamedTuple):
    job: Job  # of an array, the first of its records that wait
    tasks: int | None  # that wait, if it is an array
    why: Waiting | None


@dataclass(frozen=True)
class Now:
    """An array counts as one job here, and is in both lists while only some of its tasks run."""

    running: QuerySet[Job]
    running_by_user: Counter[str]
    waiting_by_user: Counter[str]
    longest_waiting: list[WaitingJob]


class Member(NamedTuple):
    name: str
    running: int
    waiting: int
    use: usage.Row  # this month
    recoverable_hours: float | None  # in the last ADVICE_DAYS; None if nothing is known to have been measured


class SharedBudget(NamedTuple):
    """A budget that someone's jobs count against. It has no figures, as those would tell of other people's jobs."""

    account: str
    last_day: date
    reached_pct: int | None  # 0 or one of the warnings' percents; None if its use is unknown


@dataclass(frozen=True)
class Month:
    first_day: date
    last_month_first_day: date
    use: usage.Row
    last_month: usage.Row  # its `jobs` are not a count of jobs
    hours_by_day: dict[date, usage.DayHours]  # of both months
    members: list[Member]  # the largest first
    members_left_out: int
    budgets: list[Standing]
    shared_budgets: list[SharedBudget]
    changes: list[CommonFinding]


def user_shown(caller: Caller, asked_user: str | None) -> str | None:
    """Returns whose home page it is, or None for a leader's whole group."""
    if asked_user:
        return asked_user
    return None if scope_of(caller).accounts else caller.name


@one_state()
def now(caller: Caller, user: str | None) -> Now:
    jobs = JobFilter(user=user).apply(scope_of(caller).jobs())
    running = jobs.filter(job_search.RUNNING & ~WAITS)
    waiting = jobs.filter(job_search.OPEN & WAITS, job_search.overlapping(still_reported_since(), None))
    return Now(running, _count_by_user(running), _count_by_user(waiting), _longest_waiting(caller, waiting))


def _count_by_user(jobs: QuerySet[Job]) -> Counter[str]:
    rows = arrays.with_row_keys(jobs).values_list("user").annotate(rows=Count("row_key", distinct=True))
    return Counter(dict(rows.order_by()))


def _longest_waiting(caller: Caller, waiting: QuerySet[Job]) -> list[WaitingJob]:
    folded = folded_jobs.load(caller, waiting, list(folding.ordered(waiting, "start")[:MOST_JOBS_LISTED]))
    why_by_job = why_waiting(folded.jobs)
    tasks_by_job = {our_id: sum(sums.states.values()) for our_id, sums in folded.array_by_job.items()}
    return [WaitingJob(job, tasks_by_job.get(job.id), why_by_job.get(job.id)) for job in folded.jobs]


@one_state()
def month(caller: Caller, user: str | None, jobs_now: Now) -> Month:
    today = times.day_of(time.time())
    first_day = today.replace(day=1)
    last_month_first_day = (first_day - timedelta(days=1)).replace(day=1)
    end = times.midnight(today + timedelta(days=1))
    this_month = JobFilter(user=user, start=times.midnight(first_day), end=end)
    day_lines = usage.read_lines(caller, replace(this_month, start=times.midnight(last_month_first_day)), "day")
    user_lines = usage.read_lines(caller, this_month, "user")

    scope = scope_of(caller)
    advice_start = times.midnight(today - timedelta(days=ADVICE_DAYS - 1))
    recent = JobFilter(user=user, start=advice_start, end=end).apply(scope.jobs())
    recoverable = dict(reviews.recoverable(common_findings.seen_whole(recent, scope), "job__user"))
    members = _members(user_lines, jobs_now, recoverable)
    standings, shared_budgets = _budgets(caller, recent, today)
    return Month(
        first_day=first_day,
        last_month_first_day=last_month_first_day,
        use=usage.total(user_lines),
        last_month=usage.total({day: line for day, line in day_lines.items() if day < first_day.isoformat()}),
        hours_by_day=usage.hours_by_day(day_lines),
        members=members[:MOST_MEMBERS_LISTED],
        members_left_out=len(members[MOST_MEMBERS_LISTED:]),
        budgets=standings,
        shared_budgets=shared_budgets,
        changes=common_findings.best_changes(scope, recent, advice_start, end),
    )


def _members(user_lines: usage.Lines, jobs_now: Now, recoverable_seconds: dict[str, float]) -> list[Member]:
    """Returns everyone who has used GPUs this month, has a job now, or has something to change."""
    use_by_user: dict[str, usage.Row] = {row["key"]: row for row in usage.rows(user_lines, "user")}
    for name in sorted({*jobs_now.running_by_user, *jobs_now.waiting_by_user, *recoverable_seconds}):
        use_by_user.setdefault(name, usage.total({}))
    recoverable_hours = {name: 0.0 for name, use in use_by_user.items() if use["gpuHours"]}
    recoverable_hours |= {name: figures.hours(seconds) for name, seconds in recoverable_seconds.items()}
    return [
        Member(
            name=name,
            running=jobs_now.running_by_user[name],
            waiting=jobs_now.waiting_by_user[name],
            use=use,
            recoverable_hours=recoverable_hours.get(name),
        )
        for name, use in use_by_user.items()
    ]


def _budgets(caller: Caller, recent: QuerySet[Job], today: date) -> tuple[list[Standing], list[SharedBudget]]:
    """Returns today's budgets that the caller leads or the jobs count against: those it may see, and the others."""
    tree = accounts.load()
    charged = set(recent.order_by().values_list("account", flat=True).distinct())
    names = charged.union(scope_of(caller).accounts, *(tree.ancestors(account) for account in charged))
    current = Budget.objects.filter(first_day__lte=today, last_day__gte=today).order_by(*budgets.IN_ORDER)
    theirs = [budget for budget in current if budget.account in names]
    visible = budgets.visible(caller, theirs, tree)
    visible_ids = {standing.budget.id for standing in visible}
    others = budget_use.standings([budget for budget in theirs if budget.id not in visible_ids], tree)
    return visible, [_without_figures(standing) for standing in others]


def _without_figures(standing: Standing) -> SharedBudget:
    reached_pct = None if standing.used is None else standing.reached_pct
    return SharedBudget(standing.budget.account, standing.budget.last_day, reached_pct)
