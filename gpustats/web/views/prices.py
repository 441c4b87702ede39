"""The price list, which everyone may read and admins change."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller
from gpustats.billing import months, price_changes
from gpustats.ledger.models import Price
from gpustats.lib.errors import UserError
from gpustats.reports import prices
from gpustats.reports.errors import Problem
from gpustats.web import price_forms
from gpustats.web.pages import history_page


def _name_field(label: str, placeholder: str = "any") -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"placeholder": placeholder}))


class PriceForm(forms.Form):
    """Its limits are the model's, which `set_price` checks."""

    per_gpu_hour = forms.DecimalField(label="Price per GPU-hour", min_value=0)
    since = forms.DateField(label="From", input_formats=["%Y-%m-%d"], widget=forms.DateInput({"type": "date"}))
    model = _name_field("GPU model", "any, or such as A100")
    partition = _name_field("Partition")
    qos = _name_field("QOS")
    cluster = _name_field("Cluster")
    retroactive = price_forms.retroactive_field()


class DeleteForm(forms.Form):
    delete = forms.IntegerField()  # the price's id
    retroactive = price_forms.retroactive_field()


@history_page
def price_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    if request.method != "POST":
        return _page(request)
    if not caller.is_admin:
        raise Problem(403, "Only admins may change prices.")
    return _delete(request, caller) if "delete" in request.POST else _set(request)


def _page(request: HttpRequest, status: int = 200, **more: Any) -> HttpResponse:
    context = {"rows": prices.listed(), "form": PriceForm(), "has_closed_month": months.closed_until() is not None}
    return render(request, "prices.html", context | more, status=status)


def _set(request: HttpRequest) -> HttpResponse:
    form = PriceForm(request.POST)
    if form.is_valid():
        fields = dict(form.cleaned_data)
        is_retroactive = fields.pop("retroactive")
        try:
            price_forms.set_and_tell(request, Price(**fields), is_retroactive)
            return redirect("prices")
        except price_changes.ReachesClosedMonth as error:
            form.add_error(None, price_forms.refusal(error))
        except UserError as error:
            form.add_error(None, str(error))
    return _page(request, 400, form=form)


def _delete(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = DeleteForm(request.POST)
    if not form.is_valid():
        raise Problem(400, "That is not the id of a price.")
    price_id = form.cleaned_data["delete"]
    try:
        (price,) = price_changes.delete_prices([price_id], caller.name, form.cleaned_data["retroactive"])
        messages.success(request, f"The price “{price}” is deleted.")
    except price_changes.ReachesClosedMonth as error:
        return _page(request, 400, undeleted=Price.objects.filter(id=price_id).first(), cause=error.cause)
    except UserError:
        messages.error(request, "That price had already been deleted.")
    return redirect("prices")
