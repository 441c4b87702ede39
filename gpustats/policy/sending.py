"""Email and the webhook. Each returns a line for the audit log, or raises UserError."""

import requests
from django.conf import settings

from gpustats.lib import mail
from gpustats.lib.errors import UserError
from gpustats.policy.messages import Notice

WEBHOOK_TIMEOUT_SECONDS = 20
WEBHOOK_FIX = "check GPUSTATS_IDLE_WEBHOOK"


def email(notice: Notice) -> str:
    recipient = mail.address_of(notice.run.user)
    mail.send(recipient, notice.subject, notice.body)
    return f"To {recipient}: {notice.subject}"


def webhook(notice: Notice) -> str:
    url = settings.IDLE_POLICY.webhook
    try:
        with requests.Session() as session:
            session.trust_env = False
            reply = session.post(
                url, json=notice.payload, timeout=WEBHOOK_TIMEOUT_SECONDS, allow_redirects=False, stream=True
            )
            reply.close()
    except (requests.RequestException, ValueError) as error:
        # Only the type, since the error's text quotes the URL, which is a secret.
        raise UserError(f"The webhook failed ({type(error).__name__})", WEBHOOK_FIX) from None
    if not 200 <= reply.status_code < 300:
        raise UserError(f"The webhook answered HTTP {reply.status_code}", WEBHOOK_FIX)
    return notice.subject
