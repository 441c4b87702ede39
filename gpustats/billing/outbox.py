"""Sends a mail at most once, however many workers try and wherever one is killed."""

import time
from collections.abc import Mapping, Sequence

from django.db import transaction

from gpustats.billing.models import Delivery
from gpustats.lib import mail, redaction
from gpustats.lib.errors import UserError


def send_once(
    key: str,
    recipient: str,
    subject: str,
    body: str,
    html: str = "",
    attachments: Sequence[mail.Attachment] = (),
    headers: Mapping[str, str] | None = None,
) -> bool:
    """Sends the mail, unless this key's has already gone to this recipient. Returns whether it was sent now.

    Raises UserError if it was not accepted. The next call then tries again, unless the mail may have arrived.
    Call it outside any transaction: the claim has to be committed before the mail leaves.
    """
    if not _claim(key, recipient):
        return False
    delivery = Delivery.objects.filter(key=key, recipient=recipient)
    try:
        mail.send(recipient, subject, body, html, attachments, headers)
    except UserError as error:
        state = Delivery.State.CLAIMED if isinstance(error, mail.MaybeSent) else Delivery.State.REFUSED
        delivery.update(state=state, error=redaction.redact(error.cause))
        raise
    delivery.update(state=Delivery.State.SENT)
    return True


def already_sent(*keys: str) -> set[str]:
    """Returns the addresses to which the mail of any of these keys has gone, or may have."""
    deliveries = Delivery.objects.filter(key__in=keys).exclude(state=Delivery.State.REFUSED)
    return set(deliveries.values_list("recipient", flat=True))


@transaction.atomic(durable=True)
def _claim(key: str, recipient: str) -> bool:
    """Returns whether this process, and no other, may send the mail."""
    now = time.time()
    delivery, is_new = Delivery.objects.get_or_create(key=key, recipient=recipient, defaults={"time": now})
    if is_new:
        return True
    refused = Delivery.objects.filter(id=delivery.id, state=Delivery.State.REFUSED)
    return bool(refused.update(state=Delivery.State.CLAIMED, time=now, error=""))
