"""Sends mail through the site's SMTP server."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.charset import Charset
from email.utils import formataddr, make_msgid, parseaddr
from smtplib import SMTP_PORT, SMTP_SSL_PORT, SMTPServerDisconnected
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend

from gpustats.lib.addresses import ADDRESS
from gpustats.lib.errors import UserError

CONNECT_TIMEOUT_SECONDS = 20
# Generous, as a server that is given up on while it checks the message may still deliver it.
ACCEPT_TIMEOUT_SECONDS = 120


class Attachment(NamedTuple):
    file_name: str
    text: str
    media_type: str = "text/csv"


class MaybeSent(UserError):
    """The connection broke while the server was taking the message, which it may still deliver."""


def address_of(user_name: str) -> str:
    """Returns the address on the user's account, or else their name at the site's domain."""
    address = User.objects.filter(username=user_name).values_list("email", flat=True).first()
    if not address:
        address = user_name if "@" in user_name else f"{user_name}@{settings.MAIL.domain}"
    if not ADDRESS.fullmatch(address):
        raise UserError(f"{user_name!r} has no valid address", "give their account one, or set GPUSTATS_MAIL_DOMAIN")
    return address


def require_set_up() -> None:
    if not settings.MAIL.is_set_up:
        raise UserError("Mail is not set up", "set GPUSTATS_SMTP_URL and GPUSTATS_MAIL_FROM")


def send(
    recipient: str,
    subject: str,
    body: str,
    html: str = "",
    attachments: Sequence[Attachment] = (),
    headers: Mapping[str, str] | None = None,
) -> None:
    """Returns once the server has accepted the message, and else raises UserError."""
    require_set_up()
    try:
        message = _message(recipient, subject, body, html, attachments)
        message.extra_headers.update(headers or {})
        _hand_over(message)
    except (OSError, ValueError) as error:  # smtplib's own errors are OSErrors
        raise UserError(f"Mail to {recipient} was not accepted ({error})", "check GPUSTATS_SMTP_URL") from None


def _message(recipient: str, subject: str, body: str, html: str, attachments: Sequence[Attachment]) -> EmailMessage:
    sender_name, sender_address = parseaddr(settings.MAIL.sender)
    headers = {
        "From": formataddr((sender_name, sender_address)),
        "Message-ID": make_msgid(domain=sender_address.partition("@")[2]),
        "Auto-Submitted": "auto-generated",
    }
    message = EmailMultiAlternatives(subject, body, sender_address, [recipient], headers=headers)
    if html:
        message.attach_alternative(html, "text/html")
    for attachment in attachments:
        message.attach(*attachment)
    texts = [body, html, *(attachment.text for attachment in attachments)]
    if not all(text.isascii() for text in texts):
        # Django would send eight-bit text, which not every server takes.
        message.encoding = Charset("utf-8")
    return message


def _hand_over(message: EmailMessage) -> None:
    backend = _backend(settings.MAIL.smtp_url)
    try:
        backend.open()
        if backend.connection and backend.connection.sock:
            backend.connection.ehlo_or_helo_if_needed()
            backend.connection.sock.settimeout(ACCEPT_TIMEOUT_SECONDS)
        try:
            backend.send_messages([message])
        except SMTPServerDisconnected as error:
            raise MaybeSent(f"Mail to {message.to[0]} was not confirmed ({error})", "check GPUSTATS_SMTP_URL") from None
    finally:
        with suppress(OSError):  # an accepted message is delivered, however the goodbye goes
            backend.close()


def _backend(smtp_url: str) -> EmailBackend:
    url = urlsplit(smtp_url)
    is_smtps = url.scheme == "smtps"
    return EmailBackend(
        host=url.hostname,
        port=url.port or (SMTP_SSL_PORT if is_smtps else SMTP_PORT),
        username=unquote(url.username or ""),
        password=unquote(url.password or ""),
        use_ssl=is_smtps,
        use_tls=bool(url.username) and not is_smtps,  # a password never goes in the clear
        timeout=CONNECT_TIMEOUT_SECONDS,
    )
