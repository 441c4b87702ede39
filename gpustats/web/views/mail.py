"""The pages on which people choose their mail, and admins see what it would say."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_sameorigin
from django.views.decorators.csrf import csrf_exempt

from gpustats.access.callers import Caller
from gpustats.access.models import MAX_USER_NAME_LENGTH
from gpustats.notices import previews, subscribers
from gpustats.notices.models import Kind
from gpustats.reports.errors import Problem
from gpustats.web.admin_only import admin_page
from gpustats.web.pages import error_page, history_page

# A mail's styles are all inline, which our own pages forbid.
POLICY_OF_A_MAIL = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
BAD_LINK = "This link is incomplete, or no longer valid. Copy all of it, or sign in and choose Mail beside your name."


class PreviewForm(forms.Form):
    kind = forms.ChoiceField(choices=Kind.choices, required=False)
    user = forms.CharField(max_length=MAX_USER_NAME_LENGTH, required=False)


@history_page
def own_mail(request: HttpRequest, caller: Caller) -> HttpResponse:
    if request.method == "POST":
        _choose(request, caller.name)
        return redirect("mail")
    return render(
        request, "mail_choices.html", _choices(caller.name) | {"address": subscribers.address_of(caller.name)}
    )


@csrf_exempt  # the key is the proof, and a mail program that unsubscribes in one click has no cookie
@never_cache
def unsubscribe(request: HttpRequest) -> HttpResponse:
    """Needs no sign-in. Opening it changes nothing, as mail scanners open every link."""
    found = subscribers.from_key(request.GET.get("key", "")) if settings.HISTORY_ENABLED else None
    if found is None:
        return error_page(request, 404, BAD_LINK)
    subscriber, kind = found
    if request.POST.get("List-Unsubscribe") == "One-Click":
        subscribers.choose(subscriber.user, [kind], is_wanted=False)
    elif request.method == "POST":
        _choose(request, subscriber.user)
        return redirect(request.get_full_path())
    return render(request, "mail_choices.html", _choices(subscriber.user, kind))


def _choose(request: HttpRequest, user: str) -> None:
    for kind in Kind:
        if request.POST.get("stop") == kind:
            subscribers.choose(user, [kind], is_wanted=False)
            messages.success(request, f"{kind.label}: you are unsubscribed.")
        elif request.POST.get("start") == kind:
            subscribers.choose(user, [kind], is_wanted=True)
            messages.success(request, f"{kind.label}: you are subscribed again.")


def _choices(user: str, kind_of_link: Kind | None = None) -> dict[str, object]:
    declined = subscribers.declined_by(user)
    is_sent = {Kind.REPORT: settings.NOTICES.sends_reports, Kind.DIGEST: settings.NOTICES.sends_digests}
    return {
        "reader": user,
        "notices": settings.NOTICES,
        "kind_of_link": kind_of_link,
        "kinds": [(kind, is_sent[kind], kind not in declined) for kind in Kind],
    }


@admin_page
def preview(request: HttpRequest, caller: Caller) -> HttpResponse:
    form, kind, shown = _previewed(request)
    context = {
        "form": form,
        "kind": kind,
        "preview": shown,
        "address": shown and subscribers.address_of(shown.user),
        "is_wanted": shown and subscribers.wants(shown.user, kind),
        "notices": settings.NOTICES,
        "recent": previews.recently_sent(),
    }
    return render(request, "mail_preview.html", context)


@xframe_options_sameorigin
@admin_page
def preview_html(request: HttpRequest, caller: Caller) -> HttpResponse:
    _, _, shown = _previewed(request)
    if shown is None:
        raise Problem(404, "There is nothing to show.")
    return HttpResponse(shown.letter.html, headers={"Content-Security-Policy": POLICY_OF_A_MAIL})


def _previewed(request: HttpRequest) -> tuple[PreviewForm, Kind, previews.Preview | None]:
    form = PreviewForm(request.GET)
    if not form.is_valid():
        raise Problem(400, " ".join(f"{name}: {errors[0]}" for name, errors in form.errors.items()))
    kind = Kind(form.cleaned_data["kind"] or Kind.REPORT)
    return form, kind, previews.of_kind(kind, form.cleaned_data["user"])
