from typing import Any

from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import AdminPasswordChangeForm, UserChangeForm
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db.models import ManyToManyField, QuerySet
from django.forms import CheckboxSelectMultiple, ModelForm
from django.http import HttpRequest

from gpustats.access import callers, people
from gpustats.access.models import Role, Token

ROLES = (
    "A superuser is an admin. A member of “viewers” sees everything and changes nothing. Anyone else sees the jobs of "
    "the Slurm user of the same name, and of the accounts granted to them."
)
ACCESS = (
    "Unticking Active ends these sessions and tokens for good. A new name ends the tokens, and takes the grants along."
)
admin.site.unregister([Group, User])


class UserForm(UserChangeForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any]:
        super().clean()
        stays_admin = self.cleaned_data["is_superuser"] and self.cleaned_data["is_active"]
        if not stays_admin and people.leaves_no_admin([self.instance]):
            raise ValidationError(people.LAST_ADMIN)
        return self.cleaned_data


class PasswordResetForm(AdminPasswordChangeForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any]:
        super().clean()
        can_sign_in = self.cleaned_data["set_usable_password"] or settings.AUTH_HEADER
        if not can_sign_in and people.leaves_no_admin([self.user]):
            self.add_error("usable_password", people.LAST_ADMIN)
        return self.cleaned_data


def _sessions(user: User) -> list[str]:
    count = len(people.session_keys(user))
    return [f"Sessions: {count}"] if count else []


def _tokens(name: str) -> list[str]:
    return [f"Token: {token}" for token in people.user_tokens(name)]


def _grants(name: str) -> list[str]:
    return [f"Grant: {grant}" for grant in people.grants(name)]


def _access(user: User) -> list[str]:
    return _sessions(user) + _tokens(user.username) + _grants(user.username)


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin):  # type: ignore[type-arg]
    """Without Django's staff status and permissions, which mean nothing here."""

    form = UserForm
    change_password_form = PasswordResetForm
    fieldsets = [
        (None, {"fields": ["username", "password", "email", "is_active"]}),
        ("Role", {"fields": ["is_superuser", "groups"], "description": ROLES}),
        ("Access", {"fields": ["has_now"], "description": ACCESS}),
    ]
    readonly_fields = ["has_now"]
    filter_horizontal = []
    formfield_overrides = {ManyToManyField: {"widget": CheckboxSelectMultiple}}
    list_display = ["username", "role", "is_active", "last_login"]
    list_filter = ["is_superuser", "groups", "is_active"]

    def role(self, user: User) -> str:
        return callers.from_user(user).role

    def has_now(self, user: User) -> str:
        stored = User.objects.get(id=user.id)  # a refused form has already changed `user`
        return "\n".join(_access(stored)) or "No session, token or grant"

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).exclude(username__endswith=people.DELETED_SUFFIX, is_active=False)

    def save_model(self, request: HttpRequest, obj: User, form: ModelForm, change: bool) -> None:  # type: ignore[type-arg]
        before = User.objects.filter(id=obj.id).first()
        had = _sessions(before) + _tokens(before.username) if before else []
        super().save_model(request, obj, form, change)
        has = _access(obj)
        if ended := [line for line in had if line not in has]:
            self.message_user(request, f"Ended for good. {'. '.join(ended)}.", messages.WARNING)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> tuple[list[Any], dict[str, int], set[str], Any]:
        """Returns what the confirmation lists, its counts, the permissions that are lacking, and what forbids it."""
        listed: list[Any] = []
        for user in objs:
            listed.append(f"User: {user}")
            if access := _access(user):
                listed.append(access)
        refusals = [people.LAST_ADMIN] if people.leaves_no_admin(objs) else []
        return listed, {"users": len(objs)}, set(), refusals

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        self.delete_queryset(request, User.objects.filter(id=obj.id))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[User]) -> None:
        names = list(queryset.values_list("username", flat=True))
        super().delete_queryset(request, queryset)
        for token in Token.objects.filter(name__in=names).exclude(role=Role.USER):
            if token.status == "valid":
                warning = f"The token {token} still works, as its role is not “user”. Revoke it if it was theirs."
                self.message_user(request, warning, messages.WARNING)
