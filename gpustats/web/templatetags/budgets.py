from decimal import Decimal

from django import template

from gpustats.billing import budgets
from gpustats.web.templatetags.figures import UNKNOWN

register = template.Library()


@register.filter
def in_unit(value: Decimal | None, unit: str) -> str:
    return UNKNOWN if value is None else budgets.in_unit(value, unit)
