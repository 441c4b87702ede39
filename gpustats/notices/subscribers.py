"""Who wants which mail, and the links with which they say so."""

from collections.abc import Iterable

from django.conf import settings
from django.core.signing import BadSignature, Signer
from django.db import transaction
from django.db.models import QuerySet

from gpustats.access.models import is_deactivated
from gpustats.billing.models import Delivery
from gpustats.ledger import bulk
from gpustats.lib import mail
from gpustats.lib.errors import UserError
from gpustats.notices.models import Kind, Notice, Subscriber

MOST_ID_DIGITS = 18


def address_of(user: str) -> str | None:
    try:
        return mail.address_of(user)
    except UserError:
        return None


def declined_by(user: str) -> list[str]:
    return Subscriber.objects.filter(user=user).values_list("declined", flat=True).first() or []


def wants(user: str, kind: Kind) -> bool:
    return kind not in declined_by(user) and not is_deactivated(user)


@transaction.atomic
def choose(user: str, kinds: Iterable[str], *, is_wanted: bool) -> None:
    subscriber, _ = Subscriber.objects.select_for_update().get_or_create(user=user)
    declined = set(subscriber.declined)
    subscriber.declined = sorted(declined.difference(kinds) if is_wanted else declined.union(kinds))
    subscriber.save()


def unsubscribe_url(subscriber: Subscriber, kind: Kind) -> str:
    """Returns a link that never expires. It holds no name, since links end up in logs."""
    key = _signer(subscriber).sign(f"{subscriber.id}.{kind}")
    return f"{settings.SITE_URL}/mail/unsubscribe?key={key}"


def from_key(key: str) -> tuple[Subscriber, Kind] | None:
    """Returns whose link has this key, and the kind of mail that it came in."""
    subscriber_id, _, _ = key.partition(".")
    if not (key.isascii() and subscriber_id.isdigit() and len(subscriber_id) <= MOST_ID_DIGITS):
        return None
    subscriber = Subscriber.objects.filter(id=int(subscriber_id)).first()
    if subscriber is None:
        return None
    try:
        _, _, kind = _signer(subscriber).unsign(key).partition(".")
    except BadSignature:
        return None
    return subscriber, Kind(kind)


def _signer(subscriber: Subscriber) -> Signer:
    return Signer(key=subscriber.signing_key, sep=".", salt="gpustats.unsubscribe")


def forget(user: str) -> None:
    """Deletes a person's name, choices and addresses. If any job still has their name, mail starts again."""
    delete_notices(Notice.objects.filter(subscriber__user__iexact=user))
    Subscriber.objects.filter(user__iexact=user).delete()


@transaction.atomic
def delete_notices(notices: QuerySet[Notice]) -> None:
    for keys in bulk.batches([notice.outbox_key for notice in notices]):
        Delivery.objects.filter(key__in=keys).delete()
    notices.delete()
