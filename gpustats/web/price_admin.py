"""Prices in the Django admin, under the same rules as everywhere else."""

import copy
from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from gpustats.billing import price_changes
from gpustats.ledger.models import Price
from gpustats.lib.errors import UserError
from gpustats.web import price_forms


class PriceAdminForm(forms.ModelForm):  # type: ignore[type-arg]
    retroactive = price_forms.retroactive_field()

    class Meta:
        model = Price
        fields = [*Price.SUBJECT_FIELDS, "since", "per_gpu_hour"]

    def is_valid(self) -> bool:
        """Also tries the change and undoes it, so that a refusal is shown on the form."""
        if not super().is_valid():
            return False
        try:
            with transaction.atomic():
                price_changes.set_price(copy.copy(self.instance), "", self.cleaned_data["retroactive"])
                transaction.set_rollback(True)
        except price_changes.ReachesClosedMonth as error:
            self.add_error(None, price_forms.refusal(error))
        return not self.errors


class PriceAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = PriceAdminForm
    list_display = ["__str__", "model", "partition", "since", "per_gpu_hour", "qos", "cluster"]
    ordering = ["model", "partition", "qos", "cluster", "-since"]

    def save_model(self, request: HttpRequest, obj: Price, form: PriceAdminForm, change: bool) -> None:
        price_forms.set_and_tell(request, obj, form.cleaned_data["retroactive"])

    def delete_model(self, request: HttpRequest, obj: Price) -> None:
        price_changes.delete_prices([obj.id], request.user.get_username())

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Price]) -> None:
        price_changes.delete_prices([price.id for price in queryset], request.user.get_username())

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _all_or_nothing(super().changeform_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _all_or_nothing(super().delete_view, request, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _all_or_nothing(super().changelist_view, request, *args, **kwargs)


def _all_or_nothing(view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
    """Runs a view. If its change is refused, undoes what the admin has logged of it, and says why."""
    if request.method != "POST":
        return view(request, *args, **kwargs)
    try:
        with transaction.atomic():
            return view(request, *args, **kwargs)
    except UserError as error:
        messages.error(request, f"{error.cause}. Nothing was changed. Billing's Prices page can do it retroactively.")
        return redirect("admin:ledger_price_changelist")
