from decimal import Decimal

from django import template
from django.conf import settings

from gpustats.billing import money

register = template.Library()


@register.filter
def rate(per_gpu_hour: Decimal) -> str:
    return f"{money.rate_text(per_gpu_hour)}\xa0{settings.CURRENCY}"
