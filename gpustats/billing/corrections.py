"""The difference between what a closed month costs today and what has been billed for it so far."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from gpustats.billing import money, refunded
from gpustats.billing.lines import Charge, DraftLine, counted, digest, in_time_order, merged_job_ids, read_charges
from gpustats.billing.models import Line, LineCharge

SAME_WITHIN_SECONDS = 0.001


def of_month(month: str, usage_today: list[DraftLine], accounts: Collection[str] | None = None) -> Iterator[DraftLine]:
    """Yields a correction for each account whose cost has changed, of some accounts or all."""
    due_cents: Counter[str] = Counter()
    charges_today = defaultdict(list)
    for line, charges in usage_today:
        due_cents[line.account] += line.cents
        charges_today[line.account].extend(charges)
    billed_line_ids = defaultdict(list)
    for line_id, account, cents in billed_lines(month, accounts):
        due_cents[account] -= cents
        billed_line_ids[account].append(line_id)

    changed_accounts = sorted(account for account, cents in due_cents.items() if cents)
    present_ids = merged_job_ids() if changed_accounts else {}
    for account in changed_accounts:
        billed = read_charges(LineCharge.objects.filter(line_id__in=billed_line_ids[account]).order_by("-line_id"))
        differences = by_job_and_rate(chain(charges_today[account], map(Charge.reversed, billed)), present_ids)
        charges = _changed(list(differences.values()), due_cents[account])
        yield DraftLine(_line(month, account, due_cents[account], charges), charges)


def billed_lines(month: str, accounts: Collection[str] | None) -> list[tuple[int, str, int]]:
    """Returns the id, account and cents of a closed month's usage lines, and of its corrections so far."""
    lines = Line.objects.filter(month=month).exclude(kind=Line.Kind.ADJUSTMENT)
    if accounts is not None:
        lines = lines.filter(account__in=accounts)
    return list(lines.values_list("id", "account", "cents"))


def by_job_and_rate(charges: Iterable[Charge], present_ids: dict[int, int]) -> dict[tuple[int, str], Charge]:
    """Adds up charges by job and rate. The first of each takes in the others, and so gives the names."""
    sums: dict[tuple[int, str], Charge] = {}
    for charge in charges:
        first = sums.setdefault((present_ids.get(charge.job_id, charge.job_id), charge.rate), charge)
        if first is not charge:
            first.absorb(charge)
    return sums


def _changed(differences: list[Charge], cents: int) -> list[Charge]:
    """Returns the charges of the jobs that changed, adding up to `cents`.

    A line's odd cents shift among its jobs whenever one of them changes. That is no change in the others.
    """
    changed = [charge for charge in differences if abs(charge.seconds) > SAME_WITHIN_SECONDS]
    if not changed:  # the same time is now on other lines, which round differently
        changed = [charge for charge in differences if charge.cents]
    changed.sort(key=in_time_order)
    odd_cents = cents - sum(charge.cents for charge in changed)
    shares = money.divide(odd_cents, [abs(charge.seconds) for charge in changed])
    for charge, share in zip(changed, shares, strict=True):
        charge.cents += share
    return changed


def _line(month: str, account: str, cents: int, charges: list[Charge]) -> Line:
    rates = {charge.rate for charge in charges}
    description = f"Correction for {month}: {counted(len({charge.job_id for charge in charges}), 'job')} changed"
    if refunded_ids := refunded.among(charges):
        description += f", {len(refunded_ids):,} of them refunded earlier"
    return Line(
        key=digest(Line.Kind.CORRECTION.value, month, account),
        kind=Line.Kind.CORRECTION.value,
        month=month,
        account=account,
        seconds=math.fsum(charge.seconds for charge in charges),
        rate=rates.pop() if len(rates) == 1 else "",
        cents=cents,
        description=description,
        charge_count=len(charges),
    )
