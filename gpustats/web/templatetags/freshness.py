"""The line, or the notice, with which every page says how fresh its figures are."""

from typing import Any

from django import template
from django.conf import settings

from gpustats.reports import freshness

register = template.Library()


@register.inclusion_tag("parts/freshness.html", takes_context=True)
def freshness_notice(context: template.Context) -> dict[str, Any]:
    """A page that shows live values has their `tier` in its context."""
    return {
        "freshness": freshness.read(has_live_values=context.get("tier") != "database"),
        "is_admin": context["caller"].is_admin,
        "has_history": settings.HISTORY_ENABLED,
        "has_prometheus": bool(settings.PROMETHEUS_URL),
    }
