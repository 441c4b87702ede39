"""An open month's statement, as closing it now would store it."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from django.conf import settings
from django.core.cache import cache

from gpustats.billing import accounts as account_details
from gpustats.billing import corrections, months, omissions, usage
from gpustats.billing.lines import DraftLine, digest, read_charges
from gpustats.billing.models import Adjustment, Line, Omission, RefundedCharge, StatementAccount
from gpustats.billing.months import Calendar, Period
from gpustats.ledger import bulk
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times
from jobs import accounts as account_tree

CACHE_SECONDS = 30 * times.DAY  # a cached section is used only while its version holds


class Section(NamedTuple):
    """The lines that come from one month, or from the adjustments."""

    lines: list[DraftLine]
    omissions: list[Omission]


class Draft:
    """Use it within `one_state`, or under the ledger's lock."""

    def __init__(self, month: str, calendar: Calendar) -> None:
        self.month = month
        self.calendar = calendar
        self.period = calendar.period(month)
        self.is_next = calendar.is_next(month)
        self._prices_by_zone: dict[str, PriceList] = {}

    def sections(self) -> Iterator[Section]:
        """Yields the whole statement, one month's jobs at a time."""
        yield self._usage()
        for period in self._changed_periods():
            yield self._corrections(period)
        yield self._adjustments(with_charges=True)

    def summary(self) -> Section:
        """Returns all the lines without their charges, from the cache if nothing has changed."""
        sections = [self._cached(self.period, self._usage)]
        for period in self._changed_periods():
            sections.append(self._cached(period, partial(self._corrections, period)))
        sections.append(self._adjustments(with_charges=False))
        return Section(
            lines=[line for section in sections for line in section.lines],
            omissions=[omission for section in sections for omission in section.omissions],
        )

    def with_charges(self, lines: list[Line]) -> list[DraftLine]:
        """Returns some lines of the summary with their charges. It adds up only the accounts that they are for."""
        drafts = []
        for month in {line.month for line in lines if line.kind != Line.Kind.ADJUSTMENT}:
            accounts = {line.account for line in lines if line.month == month}
            if month == self.month:
                drafts += self._usage(accounts).lines
            else:
                drafts += self._corrections(self.calendar.period(month), accounts).lines
        if any(line.kind == Line.Kind.ADJUSTMENT for line in lines):
            drafts += self._adjustments(with_charges=True).lines
        by_key = {draft.line.key: draft for draft in drafts}
        return [by_key[line.key] for line in lines if line.key in by_key]

    def doubts(self) -> list[Omission]:
        """Returns the omissions that are in no section."""
        unread: list[Omission] = []
        if self.has_ended:
            unread += omissions.of_sources(self.period)
            unread += omissions.of_early_import(self.period)
        return [*unread, *omissions.of_runaways(self.period)]

    @property
    def has_ended(self) -> bool:
        return self.period.end <= time.time()

    @cached_property
    def versions(self) -> dict[str, str]:
        """The version of this month, and of those that it may correct."""
        closed_months = self.calendar.closed if self.is_next else ()
        periods = map(self.calendar.period, [*closed_months, self.month])
        return {period.month: usage.version(period, self._prices(period)) for period in periods}

    @cached_property
    def adjustments(self) -> list[Adjustment]:
        """The adjustments that are on no statement yet, if it is this month's turn."""
        return list(self.calendar.pending_adjustments()) if self.is_next else []

    def _prices(self, period: Period) -> PriceList:
        if period.zone not in self._prices_by_zone:
            self._prices_by_zone[period.zone] = usage.prices_in(period)
        return self._prices_by_zone[period.zone]

    def _changed_periods(self) -> list[Period]:
        """Returns the closed months whose cost may have changed since the last close."""
        if not self.is_next or not self.calendar.last:
            return []
        billed_versions = self.calendar.last.versions
        changed = [month for month in self.calendar.closed if self.versions[month] != billed_versions[month]]
        return [self.calendar.period(month) for month in changed]

    def _usage(self, accounts: Collection[str] | None = None) -> Section:
        today = usage.of_period(self.period, self._prices(self.period), accounts)
        section = Section(today.lines, list(omissions.of_unbilled(self.month, today.unbilled)))
        if accounts is None:
            section.omissions.extend(omissions.of_refunds(self.period, today.lines))
        return section

    def _corrections(self, period: Period, accounts: Collection[str] | None = None) -> Section:
        today = usage.of_period(period, self._prices(period), accounts)
        with bulk.no_garbage_collection():
            section = Section(list(corrections.of_month(period.month, today.lines, accounts)), [])
        currency = self.calendar.currency(period.month)
        for line, _ in section.lines:
            section.omissions.extend(omissions.of_currency(line.account, f"The correction for {line.month}", currency))

        # A late record that cannot be billed holds up no later month, but is mentioned once.
        mentioned = set(Omission.objects.filter(text__contains=period.month).values_list("text", flat=True))
        for omission in omissions.of_unbilled(period.month, today.unbilled):
            if omission.text not in mentioned:
                omission.fix = ""
                section.omissions.append(omission)
        return section

    def _adjustments(self, with_charges: bool) -> Section:
        section = Section([], [])
        for adjustment in self.adjustments:
            charges = []
            if with_charges and adjustment.charge_count:
                charges = list(read_charges(RefundedCharge.objects.filter(adjustment=adjustment).order_by("position")))
            line = Line(
                key=digest(Line.Kind.ADJUSTMENT.value, adjustment.id),
                kind=Line.Kind.ADJUSTMENT.value,
                month=self.month,
                account=adjustment.account,
                cents=adjustment.cents,
                description=adjustment.description,
                charge_count=adjustment.charge_count,
            )
            section.lines.append(DraftLine(line, charges))
            section.omissions.extend(omissions.of_currency(line.account, "An adjustment", adjustment.currency))
        return section

    def _cached(self, period: Period, work_out: Callable[[], Section]) -> Section:
        """Returns a section without its charges."""
        key = digest("statement", period.month, settings.SECRET_KEY)
        last_close = self.calendar.last and self.calendar.last.closed_at
        # A correction says how many of its jobs were refunded.
        refunds = [] if period == self.period else [adjustment.id for adjustment in self.adjustments]
        version = digest(self.versions[period.month], last_close, refunds, settings.CURRENCY)
        section: Section | None
        cached_version, section = cache.get(key, (None, None))
        if section is None or cached_version != version:
            whole = work_out()
            section = whole._replace(lines=[DraftLine(line, []) for line, _ in whole.lines])
            cache.set(key, (version, section), CACHE_SECONDS)
        return section


def accounts_of(lines: Iterable[Line]) -> list[StatementAccount]:
    """Returns the accounts of some lines and those above them, as they are today."""
    tree = account_tree.load()
    cost_centres = account_details.cost_centres()
    billed_names = {line.account for line in lines}
    names = billed_names.union(*map(tree.ancestors, billed_names))
    return [
        StatementAccount(account=name, parent=tree.parent_of(name) or "", cost_centre=cost_centres.get(name, ""))
        for name in sorted(names)
    ]


def why_not_closable(month: str, calendar: Calendar) -> str | None:
    """Returns why even `--force` cannot close a month now, as a sentence."""
    if month in calendar.closed:
        return f"{month} is already closed, and a closed month never changes."
    if calendar.last and not calendar.is_next(month):
        reason = f"Months are closed in order, and the next is {months.after(calendar.last.month)}, not {month}."
        if month < min(calendar.closed):
            reason += " Months before the first closed one are never billed."
        return reason
    if calendar.period(month).end > time.time():
        return f"{month} has not ended yet, so it cannot be closed."
    return None
