"""Sets and deletes prices, for the command, the page and the admin. Closed months are guarded, and changes logged."""

from collections.abc import Collection
from datetime import date
from itertools import product

from django.core.exceptions import ValidationError

from gpustats.billing import log, months
from gpustats.ledger import lock
from gpustats.ledger.models import Price
from gpustats.ledger.usage.owners import Owner
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times
from gpustats.lib.errors import UserError


class ReachesClosedMonth(UserError):
    """A change would give a closed month another rate, and was not said to be retroactive."""

    def __init__(self, day: date) -> None:
        cause = f"This changes the price from {day}, which is in a closed month"
        super().__init__(cause, "add --retroactive, and the next statement will carry the difference as a correction")


def set_price(price: Price, actor: str, is_retroactive: bool = False) -> list[str]:
    """Stores a price, in place of any for the same subject and day. Returns sentences that say what it replaces."""
    try:
        price.clean_fields()
    except ValidationError as error:
        raise _invalid(error) from None
    with lock.writing():  # closing takes it too, so no month closes between the check and the change
        before = list(Price.objects.all())
        replaced = [old for old in before if old.id == price.id or _is_same(old, price)]
        kept = [old for old in before if old not in replaced]
        Price.objects.filter(id__in=[old.id for old in replaced]).delete()
        if replaced and price.id is None:
            price.id = min(old.id for old in replaced)
        try:
            price.clean()
        except ValidationError as error:
            raise _invalid(error) from None
        price.save()

        remark = _guard(before, [*kept, price], [*replaced, price], is_retroactive)
        notes = _what_it_replaces(price, replaced, kept)
        if list(map(str, replaced)) != [str(price)]:
            log.record(actor, "price set", " ".join([f"{price}.", *notes, remark]).strip())
    return notes


def delete_prices(price_ids: Collection[int], actor: str, is_retroactive: bool = False) -> list[Price]:
    """Deletes all of some prices or none, and returns them."""
    with lock.writing():
        before = list(Price.objects.all())
        if missing_ids := set(price_ids) - {price.id for price in before}:
            raise UserError(f"No price has the id {min(missing_ids)}", "`gpustats price list` shows them")
        deleted = [price for price in before if price.id in price_ids]
        kept = [price for price in before if price.id not in price_ids]
        remark = _guard(before, kept, deleted, is_retroactive)
        Price.objects.filter(id__in=price_ids).delete()
        for price in deleted:
            log.record(actor, "price delete", f"{price}. {remark}".strip())
    return deleted


def _invalid(error: ValidationError) -> UserError:
    return UserError(f"The price is not valid: {error.messages[0]}")


def _is_same(first: Price, second: Price) -> bool:
    return first.subject == second.subject and first.since == second.since


def _what_it_replaces(price: Price, replaced: list[Price], others: list[Price]) -> list[str]:
    notes = [f"It replaces the price “{old}”." for old in replaced]
    if not replaced:
        earlier = PriceList(others).find(*_time_that_fits(price, price), times.midnight(price.since))
        if earlier is None:
            notes.append("It replaces no price.")
        elif earlier.subject == price.subject:
            notes.append(f"From {price.since} it replaces the price “{earlier}”.")
        else:
            notes.append(f"From {price.since}, where it applies, it replaces the price “{earlier}”.")
    later = [other for other in others if other.subject == price.subject and other.since > price.since]
    if later:
        notes.append(f"It holds until the price “{min(later, key=lambda other: other.since)}” begins.")
    return notes


def _guard(before: list[Price], after: list[Price], changed: list[Price], is_retroactive: bool) -> str:
    """Refuses a change that reaches into a closed month unasked. Returns what the log should say of one that does."""
    day = _first_closed_change(before, after, changed)
    if day is None:
        return ""
    if not is_retroactive:
        raise ReachesClosedMonth(day)
    return f"Retroactive: it reaches back to {day}, in a closed month."


def _first_closed_change(before: list[Price], after: list[Price], changed: list[Price]) -> date | None:
    """Returns the first day of a closed month on which some GPU time would get another rate.

    It goes by the prices alone, since a month's jobs may yet be added to. Where a rate changes, one price has given
    way to another. So it is enough to try, for each pair, the time that just fits both.
    """
    closed_months = sorted(months.Calendar().closed)
    if not closed_months:
        return None
    # A month is priced in the zone that it was closed in, so days decide, and not moments.
    first_closed_day = months.first_day(closed_months[0])
    first_open_day = months.first_day(months.after(closed_months[-1]))
    old_prices = PriceList(before)
    new_prices = PriceList(after)
    days = []
    for price, rival in product(changed, [*before, *changed]):
        day = max(first_closed_day, price.since, rival.since)
        gpu_time = (*_time_that_fits(price, rival), times.midnight(day))
        if day < first_open_day and old_prices.per_hour(*gpu_time) != new_prices.per_hour(*gpu_time):
            days.append(day)
    return min(days, default=None)


def _time_that_fits(price: Price, rival: Price) -> tuple[str, Owner]:
    """Returns a model and an owner with the names that two prices give, and no others. The first price's come first."""
    owner = Owner(
        user="",
        account="",
        partition=price.partition or rival.partition,
        qos=price.qos or rival.qos,
        cluster=price.cluster or rival.cluster,
    )
    return f"{price.model}, {rival.model}", owner
