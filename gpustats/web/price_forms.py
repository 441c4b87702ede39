"""What the Prices page and the admin's Price pages share."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest

from gpustats.billing import price_changes, price_names
from gpustats.ledger.models import Price


def retroactive_field() -> forms.BooleanField:
    explanation = "Let it change a closed month's price. The next statement carries the difference as a correction."
    return forms.BooleanField(label="Retroactive", required=False, help_text=explanation)


def refusal(error: price_changes.ReachesClosedMonth) -> str:
    return f"{error.cause}. Choose a later day, or tick Retroactive."


def set_and_tell(request: HttpRequest, price: Price, is_retroactive: bool) -> None:
    """Sets a price, and has the next page say what it replaces and what looks wrong."""
    notes = price_changes.set_price(price, request.user.get_username(), is_retroactive)
    messages.success(request, " ".join([f"The price “{price}” is set.", *notes]))
    for warning in price_names.warnings(price):
        messages.warning(request, warning)
