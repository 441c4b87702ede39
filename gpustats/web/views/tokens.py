"""The page on which people make and revoke their own tokens."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from gpustats.access import callers, own_tokens
from gpustats.access.callers import Caller
from gpustats.access.models import secret_of_form
from gpustats.web.pages import page

FORM_KEY = "own_token_form_key"  # in the session, until the secret has been shown


@page
def tokens_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    if "revoke" in request.POST:
        _revoke(request, caller)
        return redirect("tokens")
    form = own_tokens.OwnTokenForm(caller, request.POST if request.method == "POST" else None)
    if form.is_valid():
        if form.save():
            request.session[FORM_KEY] = form.cleaned_data["form_key"]
        elif FORM_KEY not in request.session:
            messages.error(
                request, "That form had already made its token. If you missed it, revoke it and make another."
            )
        return redirect("tokens")
    form_key = request.session.pop(FORM_KEY, None)
    context = {
        "form": form,
        "secret": form_key and secret_of_form(form_key),
        "tokens": [(token, callers.role_of(token)) for token in own_tokens.working(caller.name)],
        "site_url": settings.SITE_URL or request.build_absolute_uri(reverse("overview")).rstrip("/"),
        "has_slurm_login": settings.SLURM_LOGIN,
    }
    return render(request, "tokens.html", context)


def _revoke(request: HttpRequest, caller: Caller) -> None:
    for token in own_tokens.working(caller.name):
        if str(token.id) == request.POST["revoke"]:
            token.is_revoked = True
            token.save(update_fields=["is_revoked"])
            messages.success(request, "The token is revoked.")
            return
    messages.error(request, "You have no such token. It may have been revoked already.")
