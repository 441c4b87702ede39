"""Filters for waits, and for the advice to a job that waits."""

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from gpustats.web.templatetags.figures import duration

register = template.Library()


@register.filter
def hours_in_words(hours: float | None) -> str:
    return duration(None if hours is None else hours * 3600)


@register.filter
def minutes_in_words(minutes: int) -> str:
    return duration(minutes * 60)


@register.filter
def with_code(text: str) -> SafeString:
    """Escapes text, and sets what it has between backticks as code."""
    pieces = [format_html("<code>{}</code>", piece) if n % 2 else piece for n, piece in enumerate(text.split("`"))]
    return format_html_join("", "{}", ((piece,) for piece in pieces))
