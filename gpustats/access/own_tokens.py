"""The tokens that people make for themselves, on the Tokens page."""

import secrets
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone

from gpustats.access import people
from gpustats.access.callers import RANKED_ROLES, Caller
from gpustats.access.models import Origin, Role, Token, digest, secret_of_form

MOST_TOKENS = 20  # that one person has made here, and that still work
LIFETIME_DAYS = (7, 30, 90, 365)
ROLE_LABELS = {Role.USER: "user: your jobs", Role.VIEWER: "viewer: all jobs", Role.ADMIN: "admin: everything"}


def working(name: str) -> QuerySet[Token]:
    """Returns the tokens that act as this person now, whoever made them, newest first."""
    return people.user_tokens(name).exclude(expires__lte=timezone.now()).order_by("-id")


class OwnTokenForm(forms.Form):
    purpose = forms.CharField(max_length=100, error_messages={"required": "Say what the token is for."})
    role = forms.ChoiceField(error_messages={"invalid_choice": "A token cannot have a role above your own."})
    days = forms.TypedChoiceField(choices=[(days, f"{days} days") for days in LIFETIME_DAYS], coerce=int, initial=30)
    form_key = forms.CharField(widget=forms.HiddenInput, required=False, initial=secrets.token_urlsafe)

    def __init__(self, caller: Caller, data: QueryDict | None) -> None:
        super().__init__(data)
        self.caller = caller
        roles = RANKED_ROLES[: RANKED_ROLES.index(caller.role) + 1]
        self.fields["role"].choices = [(role, ROLE_LABELS[role]) for role in roles]  # type: ignore[attr-defined]

    def clean_form_key(self) -> str:
        """Returns a key that is this person's alone, whatever they sent."""
        return f"{self.caller.name}\n{self.cleaned_data['form_key'] or secrets.token_urlsafe()}"

    def clean(self) -> dict[str, Any]:
        if working(self.caller.name).filter(origin=Origin.PAGE).count() >= MOST_TOKENS:
            raise ValidationError(f"You have made {MOST_TOKENS} tokens, which is the limit. Revoke one first.")
        return self.cleaned_data

    def save(self) -> bool:
        """Makes the token, and returns whether it is new. A form that is sent twice makes one."""
        fields = {
            "name": self.caller.name,
            "role": self.cleaned_data["role"],
            "origin": Origin.PAGE,
            "purpose": self.cleaned_data["purpose"],
            "expires": timezone.now() + timedelta(days=self.cleaned_data["days"]),
        }
        secret = secret_of_form(self.cleaned_data["form_key"])
        _, is_new = Token.objects.get_or_create(digest=digest(secret), defaults=fields)
        return is_new
