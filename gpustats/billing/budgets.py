"""Sets and deletes budgets, for the command and the page alike."""

from datetime import date
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.db import transaction

from gpustats.billing import log
from gpustats.billing.models import Budget

EARLIEST_DAY = date(1971, 1, 1)
LATEST_DAY = date(2199, 12, 31)


class DayField(forms.DateField):
    input_formats = ["%Y-%m-%d"]  # 03/04/2026 could be either of two days
    widget = forms.DateInput({"type": "date"})
    default_error_messages = {"invalid": "Enter a date such as 2026-03-01."}

    def validate(self, value: Any) -> None:
        super().validate(value)
        if not EARLIEST_DAY <= value <= LATEST_DAY:
            raise forms.ValidationError(f"Enter a date from {EARLIEST_DAY.year} to {LATEST_DAY.year}.")


class BudgetForm(forms.Form):
    limit = forms.DecimalField(min_value=Decimal("0.01"), max_digits=14, decimal_places=2)
    unit = forms.ChoiceField(choices=lambda: [(unit, unit_name(unit)) for unit in Budget.Unit.values])
    first_day = DayField()
    last_day = DayField()

    def clean(self) -> None:
        if self.cleaned_data.get("first_day", date.min) > self.cleaned_data.get("last_day", date.max):
            self.add_error("last_day", "It is before the first day.")


def unit_name(unit: str) -> str:
    return "GPU-hours" if unit == Budget.Unit.GPU_HOURS else settings.CURRENCY


def in_unit(value: Decimal, unit: str) -> str:
    """Returns, for example, "1,200 GPU-hours" or "1,200.00 USD"."""
    number = f"{value:,.2f}"
    if unit == Budget.Unit.GPU_HOURS:
        number = number.rstrip("0").rstrip(".")
    return f"{number} {unit_name(unit)}"


def describe(budget: Budget) -> str:
    return f"{budget.account}: {in_unit(budget.limit, budget.unit)} from {budget.first_day} to {budget.last_day}"


@transaction.atomic
def set_budget(account: str, limit: Decimal, unit: str, first_day: date, last_day: date, actor: str) -> str:
    """Adds a budget, or changes the limit of the one with the same unit and days. Returns what was done."""
    budget, is_new = Budget.objects.select_for_update().get_or_create(
        account=account, unit=unit, first_day=first_day, last_day=last_day, defaults={"limit": limit}
    )
    old_limit = budget.limit
    if limit > old_limit:
        budget.times_raised += 1
    budget.limit = limit
    budget.save()
    summary = describe(budget) if is_new else f"{describe(budget)}, in place of {in_unit(old_limit, unit)}"
    log.record(actor, "budget set", summary)
    return summary


@transaction.atomic
def delete_budget(budget: Budget, actor: str) -> None:
    deleted, _ = Budget.objects.filter(id=budget.id).delete()
    if deleted:
        log.record(actor, "budget delete", describe(budget))
