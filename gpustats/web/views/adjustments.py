"""Entering an adjustment, and refunding jobs."""

import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller
from gpustats.billing import adjustments, money, refunds
from gpustats.billing.lines import counted, in_time_order
from gpustats.billing.months import Calendar
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job, JobAlias
from gpustats.lib.errors import UserError
from gpustats.reports import params
from gpustats.reports.errors import Problem
from gpustats.reports.jobs import matching
from gpustats.web.admin_only import admin_page
from gpustats.web.inputs import OPEN_JOB

MOST_LISTED_JOBS = 10_000
MOST_CHARGES_SHOWN = 100
NOT_FILTERS = ("ids", "ordering", OPEN_JOB)
OUR_ID = re.compile(r"[0-9]{1,18}")


def _checked_by(check: Callable[[str], object]) -> Callable[[str], None]:
    """Returns a validator that shows a rule's error beside the field."""

    def validate(text: str) -> None:
        try:
            check(text)
        except UserError as error:
            raise forms.ValidationError(str(error)) from None

    return validate


class ReasonForm(forms.Form):
    reason = forms.CharField(validators=[_checked_by(adjustments.clean_reason)], help_text="It goes on the statement")


class AdjustmentForm(ReasonForm):
    account = forms.CharField(
        validators=[_checked_by(adjustments.check_account)], widget=forms.TextInput({"list": "known-accounts"})
    )
    amount = forms.CharField(validators=[_checked_by(money.parse)], help_text="12.50 is a charge, and -12.50 a credit")
    last_id = forms.IntegerField(min_value=0, max_value=params.LARGEST_SQL_INTEGER, widget=forms.HiddenInput)
    field_order = ["account", "amount", "reason"]


class RefundForm(ReasonForm):
    shown = forms.CharField(widget=forms.HiddenInput)  # the digest of the plan


@admin_page
def adjust(request: HttpRequest, caller: Caller) -> HttpResponse:
    initial = {"account": request.GET.get("account"), "last_id": adjustments.newest_id()}
    form = AdjustmentForm(request.POST if request.method == "POST" else None, initial=initial)
    if form.is_valid():
        try:
            adjustment = adjustments.adjust(**form.cleaned_data, actor=caller.name)
        except UserError as error:
            form.add_error(None, str(error))
        else:
            return _entered(request, adjustments.describe(adjustment))
    context = {"form": form, "accounts": adjustments.known_accounts(), "next_statement": Calendar().next_in_words()}
    return render(request, "statements/adjust.html", context, status=400 if form.errors else 200)


@admin_page
def refund(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Shows what a refund would credit, and makes it if that is posted back.

    The jobs are those that the list's filters find, and `ids` lists ours, with commas. A long list may be posted.
    """
    listed_ids = request.POST.get("ids") or ",".join(request.GET.getlist("ids"))
    jobs = _chosen_jobs(request, caller, listed_ids)
    form = RefundForm(request.POST if "shown" in request.POST else None)
    if form.is_valid():
        try:
            plan = refunds.refund(jobs, form.cleaned_data["reason"], caller.name, form.cleaned_data["shown"])
        except UserError as error:
            form.add_error(None, str(error))
        else:
            return _entered(request, f"Refunded {plan.total} {plan.currency} for {counted(plan.job_count, 'job')}")
    filters = {name: values for name, values in params.given(request.GET).items() if name not in NOT_FILTERS}
    context = {"form": form, "ids": listed_ids, "filters": filters, **_preview(refunds.plan(jobs))}
    return render(request, "statements/refund.html", context, status=400 if form.errors else 200)


def _entered(request: HttpRequest, summary: str) -> HttpResponse:
    messages.success(request, f"{summary.rstrip('.')}. It goes on {Calendar().next_in_words()}.")
    return redirect("statements")


def _chosen_jobs(request: HttpRequest, caller: Caller, listed_ids: str) -> QuerySet[Job]:
    if ignored := params.FilterParams.warnings(request.GET, NOT_FILTERS):  # a misspelt one would widen the refund
        raise Problem(400, f"A refund needs every filter to count. {' '.join(ignored)}")
    asked = params.FilterParams.read(request.GET)
    jobs = matching(caller, asked)
    if listed_ids:
        our_ids = _parse_ids(listed_ids)
        merged = JobAlias.objects.filter(id__in=our_ids).values("job_id")
        return jobs.filter(Q(id__in=our_ids) | Q(id__in=merged))
    if params.to_filter(asked) == JobFilter():
        raise Problem(400, "No job is chosen. Open a job, or filter the list in GPU Analysis, and press Refund there.")
    return jobs


def _parse_ids(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if len(words) > MOST_LISTED_JOBS or not all(map(OUR_ID.fullmatch, words)):
        raise Problem(400, f"ids must be up to {MOST_LISTED_JOBS:,} of the numbers in jobs' addresses, with commas.")
    return [int(word) for word in words]


def _preview(plan: refunds.Plan) -> dict[str, Any]:
    charges = [(account, charge) for account, its_charges in plan.charges.items() for charge in its_charges]
    charges.sort(key=lambda pair: in_time_order(pair[1]))
    return {
        "plan": plan,
        "charges": charges[:MOST_CHARGES_SHOWN],
        "charge_count": len(charges),
        "next_statement": Calendar().next_in_words(),
    }
