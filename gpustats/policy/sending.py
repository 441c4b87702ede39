"""Email and the webhook. Each returns where the notice went, or raises UserError."""

import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid, parseaddr
from urllib.parse import unquote, urlsplit

import requests
from django.contrib.auth.models import User

from gpustats.config.idle_policy import ADDRESS, Policy
from gpustats.lib.errors import UserError
from gpustats.policy.messages import Notice

TIMEOUT = 20
# Generous, as a server that is given up on while it checks the message may still deliver it.
ACCEPT_TIMEOUT = 120


def email(notice: Notice, policy: Policy) -> str:
    recipient, sender = _address(notice.run.user, policy), parseaddr(policy.sender)[1]
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["To"], message["Subject"] = policy.sender, recipient, notice.subject
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(notice.body)
    try:
        _hand_over(message, sender, recipient, policy.smtp_url)
    except (OSError, UnicodeError) as error:  # smtplib's own errors are OSErrors
        raise UserError(f"Mail to {recipient} was not accepted ({error}); check GPUSTATS_SMTP_URL.") from None
    return f"To {recipient}: {notice.subject}"


def _address(user: str, policy: Policy) -> str:
    address = User.objects.filter(username=user).values_list("email", flat=True).first()
    address = address or (user if "@" in user else f"{user}@{policy.domain}")
    if not ADDRESS.fullmatch(address):
        raise UserError(f"{user!r} has no valid address; give their account one, or set GPUSTATS_MAIL_DOMAIN.")
    return address


def _hand_over(message: EmailMessage, sender: str, recipient: str, url: str) -> None:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or 0
    server: smtplib.SMTP
    if parts.scheme == "smtps":
        server = smtplib.SMTP_SSL(host, port, timeout=TIMEOUT, context=ssl.create_default_context())
    else:
        server = smtplib.SMTP(host, port, timeout=TIMEOUT)
    with closing(server):
        if parts.username and parts.scheme == "smtp":
            server.starttls(context=ssl.create_default_context())
        if parts.username:
            server.login(unquote(parts.username), unquote(parts.password or ""))
        if server.sock:
            server.sock.settimeout(ACCEPT_TIMEOUT)
        server.send_message(message, sender, [recipient])
        with suppress(OSError):  # it is delivered, however the goodbye goes
            server.quit()


def webhook(notice: Notice, policy: Policy) -> str:
    """The URL is a secret, and the library's errors quote it."""
    try:
        with requests.Session() as session:
            session.trust_env = False
            reply = session.post(
                policy.webhook, json=notice.payload, timeout=TIMEOUT, allow_redirects=False, stream=True
            )
            reply.close()
    except (requests.RequestException, ValueError) as error:
        raise UserError(f"The webhook failed ({type(error).__name__}); check GPUSTATS_IDLE_WEBHOOK.") from None
    if not 200 <= reply.status_code < 300:
        raise UserError(f"The webhook answered HTTP {reply.status_code}; check GPUSTATS_IDLE_WEBHOOK.")
    return notice.subject
