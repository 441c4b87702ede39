from django.contrib import admin
from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from gpustats.access.models import Grant, Token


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
