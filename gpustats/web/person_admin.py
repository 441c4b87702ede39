"""Admin's page for removing a person."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.lib.errors import UserError
from gpustats.removal import removing


class RemovalForm(forms.Form):
    name = forms.CharField(help_text="Their Slurm or sign-in name. They need no user here.")
    anonymize = forms.BooleanField(
        required=False, help_text="Also take their name, job names, submit lines and paths out of what is stored."
    )


def remove_person(request: HttpRequest) -> HttpResponse:
    """Asks for a name, shows what would happen, and does it if that is posted back."""
    given = request.POST if request.method == "POST" else request.GET
    form = RemovalForm(given if "name" in given else None, initial={"name": request.GET.get("suggest")})
    context: dict[str, Any] = {**admin.site.each_context(request), "title": "Remove a person", "form": form}
    if form.is_valid():
        name = form.cleaned_data["name"]
        anonymize = form.cleaned_data["anonymize"]
        try:
            if request.method == "POST":
                return _remove(request, name, anonymize)
            context |= {"plan": removing.plan(removing.find(name), anonymize), "name": name, "anonymize": anonymize}
        except UserError as error:
            form.add_error("name", str(error))
    return render(request, "admin/remove_person.html", context, status=400 if form.errors else 200)


def _remove(request: HttpRequest, name: str, anonymize: bool) -> HttpResponse:
    actor = request.user.get_username()
    if name == actor:
        raise UserError("You cannot remove yourself here", "ask another admin")
    removal = removing.remove(name, anonymize, actor)
    LogEntry.objects.create(
        user=User.objects.get(username=actor),
        content_type=ContentType.objects.get_for_model(User),
        object_repr=removal.pseudonym or name,
        action_flag=DELETION,
        change_message="Removed and anonymized." if anonymize else "Removed.",
    )
    messages.success(request, removing.summary(name, removal))
    for caution in removal.plan.cautions:
        messages.warning(request, caution)
    return redirect("admin:auth_user_changelist")
