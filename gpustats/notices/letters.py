"""A mail's subject, text and HTML, made from the templates."""

from typing import Any, NamedTuple

from django.conf import settings
from django.template.loader import render_to_string

from gpustats.notices.models import Kind


class Draft(NamedTuple):
    """What a mail will say."""

    kind: Kind
    subject: str
    context: dict[str, Any]


class Letter(NamedTuple):
    subject: str
    text: str
    html: str


def write(draft: Draft, unsubscribe_url: str) -> Letter:
    context = draft.context | {"subject": draft.subject, "site": settings.SITE_URL, "unsubscribe_url": unsubscribe_url}
    text = render_to_string(f"mail/{draft.kind}.txt", context)
    html = render_to_string(f"mail/{draft.kind}.html", context)
    return Letter(draft.subject, text, html)


def one_line(text: str, most_characters: int = 100) -> str:
    """Returns a name that a user chose, in a form that cannot pass for lines of ours."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:most_characters])
