from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.db.models import ManyToManyField
from django.forms import CheckboxSelectMultiple, ModelForm
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from gpustats.access import callers
from gpustats.access.models import Grant, Token

ROLES = (
    "A superuser is an admin. A member of “viewers” sees everything and changes nothing. Anyone else sees the jobs of "
    "the Slurm user of the same name, and of the accounts granted to them."
)
admin.site.unregister([Group, User])


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin):  # type: ignore[type-arg]
    """Without Django's staff status and permissions, which mean nothing here."""

    fieldsets = [
        (None, {"fields": ["username", "password", "email", "is_active"]}),
        ("Role", {"fields": ["is_superuser", "groups"], "description": ROLES}),
    ]
    filter_horizontal = []
    formfield_overrides = {ManyToManyField: {"widget": CheckboxSelectMultiple}}
    list_display = ["username", "role", "is_active", "last_login"]
    list_filter = ["is_superuser", "groups", "is_active"]

    def role(self, user: User) -> str:
        return callers.from_user(user).role


@admin.register(Grant)
class GrantAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["user_name", "account"]
    search_fields = ["user_name", "account"]


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["name", "role", "status", "expires", "last_used"]
    list_filter = ["role", "is_revoked"]
    search_fields = ["name"]

    def save_model(self, request: HttpRequest, obj: Token, form: ModelForm, change: bool) -> None:  # type: ignore[type-arg]
        if not change:
            request.META["gpustats.new_secret"] = obj.set_secret()
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: str | None = None) -> HttpResponse:
        # Shown in this reply, as a message would be stored on its way to the next.
        context = {"title": f"Token for {obj}", "secret": request.META["gpustats.new_secret"]}
        return TemplateResponse(request, "admin/new_token.html", self.admin_site.each_context(request) | context)
