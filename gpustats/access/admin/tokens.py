"""The admin's tokens.

Each copy of the form for a new token has a random key, from which the secret is derived. So a form that is sent twice
makes one token, and the secret reaches the page after the redirect without being stored.
"""

import secrets
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from gpustats.access.models import Role, Token, digest, is_deactivated, secret_of_form


def _session_entry(token: Token) -> str:
    """Returns where the session has the form's key, until the secret has been shown."""
    return f"new_token_{token.id}"


class NewTokenForm(forms.ModelForm):  # type: ignore[type-arg]
    form_key = forms.CharField(widget=forms.HiddenInput, required=False, initial=secrets.token_urlsafe)

    def clean_form_key(self) -> str:
        return self.cleaned_data["form_key"] or secrets.token_urlsafe()

    def clean(self) -> dict[str, Any]:
        super().clean()
        if self.cleaned_data.get("role") == Role.USER and is_deactivated(self.cleaned_data.get("name", "")):
            raise ValidationError({"name": "That user is deactivated, so the token would not work."})
        return self.cleaned_data


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["id", "name", "role", "status", "created", "expires", "last_used", "origin"]
    list_display_links = ["id", "name"]
    list_filter = ["role", "is_revoked"]
    search_fields = ["name"]

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.secret_view)
        return [path("<int:token_id>/secret/", view, name="access_token_secret"), *super().get_urls()]

    def get_form(self, request: HttpRequest, obj: Token | None = None, change: bool = False, **kwargs: Any) -> Any:
        if obj is None:
            kwargs |= {"form": NewTokenForm, "exclude": ["is_revoked"]}
        kwargs["help_texts"] = {"is_revoked": "This cannot be undone."}
        return super().get_form(request, obj, change, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Token | None = None) -> list[str]:
        if obj and obj.is_revoked:
            return ["name", "role", "expires", "is_revoked"]
        return []

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        try:
            return super().add_view(request, form_url, extra_context)
        except IntegrityError:  # digests are unique, so this form has made its token already
            secret = secret_of_form(request.POST["form_key"].strip())
            return self.response_add(request, Token.objects.get(digest=digest(secret)))

    def save_model(self, request: HttpRequest, obj: Token, form: forms.ModelForm, change: bool) -> None:  # type: ignore[type-arg]
        if change:
            obj.save(update_fields=form.changed_data)  # so that it cannot undo a revocation made meanwhile
            return
        form_key = form.cleaned_data["form_key"]
        obj.digest = digest(secret_of_form(form_key))
        obj.save()
        request.session[_session_entry(obj)] = form_key

    def response_add(self, request: HttpRequest, obj: Token, post_url_continue: str | None = None) -> HttpResponse:
        return redirect("admin:access_token_secret", obj.id)

    def secret_view(self, request: HttpRequest, token_id: int) -> HttpResponse:
        token = get_object_or_404(Token, id=token_id)
        form_key = request.session.pop(_session_entry(token), None)
        context = {"title": f"Token for {token}", "secret": form_key and secret_of_form(form_key)}
        return TemplateResponse(request, "admin/new_token.html", self.admin_site.each_context(request) | context)
