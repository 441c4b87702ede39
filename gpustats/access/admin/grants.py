from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from gpustats.access import people
from gpustats.access.models import Grant
from jobs import accounts
from jobs.models import Run


class SuggestingInput(forms.TextInput):
    """Offers the known values, and takes any other too."""

    def __init__(self, suggestions: list[str]) -> None:
        super().__init__({"class": "vTextField", "autocomplete": "off"})
        self.suggestions = suggestions

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        list_id = f"known_{name}"
        field = super().render(name, value, {**(attrs or {}), "list": list_id}, renderer)
        options = format_html_join("", '<option value="{}">', ([suggestion] for suggestion in self.suggestions))
        return format_html('{}<datalist id="{}">{}</datalist>', field, list_id, options)


def _known_accounts() -> list[str]:
    # From runs, as a requeued job has only its last run's account.
    with_runs = Run.objects.exclude(account="").values_list("account", flat=True).distinct()
    return sorted(accounts.load().names.union(with_runs))


def _known_names() -> list[str]:
    return sorted(User.objects.filter(is_active=True).values_list("username", flat=True))


def _checked(value: str, known: list[str]) -> str:
    """Refuses what can only be a slip. Any other unknown value may be new, and is only warned of."""
    if value in known:
        return value
    if "," in value:
        raise ValidationError("Give just one. Add a grant for each of the others.")
    for spelling in known:
        if spelling.casefold() == value.casefold():
            raise ValidationError(f"Letter case counts, so this would grant nothing. Did you mean “{spelling}”?")
    return value


class GrantForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.known_names = _known_names()
        self.known_accounts = _known_accounts()
        self.fields["user_name"].widget = SuggestingInput(self.known_names)
        self.fields["account"].widget = SuggestingInput(self.known_accounts)

    def clean_user_name(self) -> str:
        name: str = self.cleaned_data["user_name"]
        if people.user_tokens(name).exists():
            return name
        return _checked(name, self.known_names)

    def clean_account(self) -> str:
        return _checked(self.cleaned_data["account"], self.known_accounts)


@admin.register(Grant)
class GrantAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = GrantForm
    list_display = ["user_name", "account", "includes_below"]
    search_fields = ["user_name", "account"]

    def save_model(self, request: HttpRequest, obj: Grant, form: GrantForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.account not in form.known_accounts:
            warning = f"No job has the account “{obj.account}”, so this grant shows nothing yet. Check the spelling."
            self.message_user(request, warning, messages.WARNING)
        if obj.user_name not in form.known_names and not people.user_tokens(obj.user_name).exists():
            warning = f"No active user or token is named “{obj.user_name}”. Whoever gets that name gets this grant."
            self.message_user(request, warning, messages.WARNING)
