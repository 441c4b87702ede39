"""Closes a month."""

import time
from collections import defaultdict
from collections.abc import Iterable

from django.conf import settings

from gpustats.billing import drafts, log, money, months
from gpustats.billing.drafts import Draft
from gpustats.billing.lines import write_charges
from gpustats.billing.models import Line, LineCharge, Omission, Statement, StatementAccount
from gpustats.billing.months import Calendar
from gpustats.ledger import lock
from gpustats.ledger.linking import changed_runs
from gpustats.lib.errors import UserError

MOST_OF_ONE_REASON = 5


class Incomplete(UserError):
    """A month has omissions, so only `force` closes it."""

    def __init__(self, month: str, obstacles: list[Omission]) -> None:
        self.reasons = reasons(obstacles)
        super().__init__(f"{month} was not closed. {' '.join(self.reasons)} To close it anyway, add --force.")


def reasons(omissions: Iterable[Omission]) -> list[str]:
    """Returns what stands in the way of closing. The omissions that have the same fix make one sentence."""
    texts_by_fix = defaultdict(list)
    for omission in omissions:
        if omission.fix:
            texts_by_fix[omission.fix].append(omission.text)
    sentences = []
    for fix, texts in texts_by_fix.items():
        parts = texts[:MOST_OF_ONE_REASON]
        if len(texts) > len(parts):
            parts.append(f"likewise for {len(texts) - len(parts):,} more")
        sentences.append(f"{'; '.join(parts)}. To fix that, {fix}.")
    return sentences


def close(month: str, actor: str, force: bool = False, shown_total: str | None = None) -> Statement:
    """Stores a month's statement, whole or not at all. It raises UserError if the month cannot be closed.

    Pass the total that the admin was shown, and any other is refused.
    """
    _check_turn(months.parse(month), Calendar())
    changed_runs.catch_up()  # so that no stored record is missed
    with lock.writing():
        calendar = Calendar()
        _check_turn(month, calendar)  # again, as another close may have had the lock first
        draft = Draft(month, calendar)
        statement = _store_statement(draft, actor)
        omissions = draft.doubts()
        lines: list[Line] = []
        for section in draft.sections():
            omissions += section.omissions
            lines += _store_lines(statement, section)
        total = money.text(sum(line.cents for line in lines))
        if shown_total not in (None, total):
            raise UserError(f"The total is now {total} {statement.currency}, so nothing was closed", "check it again")
        obstacles = [omission for omission in omissions if omission.fix]
        if obstacles and not force:
            raise Incomplete(month, obstacles)

        accounts = drafts.accounts_of(lines)
        for account in accounts:
            account.statement = statement
        for omission in omissions:
            omission.statement = statement
        StatementAccount.objects.bulk_create(accounts)
        Omission.objects.bulk_create(omissions)
        log.record(actor, "statement close", f"{month}: {total} {statement.currency}{', forced' if obstacles else ''}")
    return statement


def _check_turn(month: str, calendar: Calendar) -> None:
    if reason := drafts.why_not_closable(month, calendar):
        raise UserError(reason)


def _store_statement(draft: Draft, actor: str) -> Statement:
    last_adjustment_id = draft.calendar.last.last_adjustment_id if draft.calendar.last else 0
    if draft.adjustments:
        last_adjustment_id = draft.adjustments[-1].id
    statement = Statement(
        **draft.period._asdict(),
        currency=settings.CURRENCY,
        closed_at=time.time(),
        closed_by=actor,
        last_adjustment_id=last_adjustment_id,
        versions=draft.versions,
    )
    Statement.objects.bulk_create([statement])
    return statement


def _store_lines(statement: Statement, section: drafts.Section) -> list[Line]:
    lines = [line for line, _ in section.lines]
    for line in lines:
        line.statement = statement
    Line.objects.bulk_create(lines)
    write_charges(LineCharge._meta.db_table, "line_id", [(line.id, charges) for line, charges in section.lines])
    return lines
