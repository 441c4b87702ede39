"""Mail goes through a real SMTP server on loopback, with the idle policy off."""

import pytest

from gpustats.config.mail import MailSettings
from gpustats.lib import mail
from gpustats.lib.errors import UserError
from tests.policy.site import Mailbox, smtp


def test_any_text_travels_as_seven_bits(settings):
    with smtp() as mailbox:
        settings.MAIL = MailSettings(mailbox.url, '"Rechenzentrum, Köln" <hpc@example.org>')
        mail.send("ana@example.org", "Größe", "größe\n")
    (message,) = mailbox.messages
    assert message.as_bytes().isascii()
    assert (message["Subject"], message.get_content().strip()) == ("Größe", "größe")
    assert message["From"].addresses[0].display_name == "Rechenzentrum, Köln"
    assert message["Auto-Submitted"] == "auto-generated" and message["Message-ID"].endswith("@example.org>")


def test_an_accepted_message_is_delivered_however_the_goodbye_goes(settings, monkeypatch):
    async def hang_up(mailbox, server, session, envelope):
        server.transport.abort()
        return "421 Gone"

    monkeypatch.setattr(Mailbox, "handle_QUIT", hang_up, raising=False)
    with smtp() as mailbox:
        settings.MAIL = MailSettings(mailbox.url, "hpc@example.org")
        mail.send("ana@example.org", "Hello", "Hello\n")
    assert mailbox.recipients == ["ana@example.org"]


def test_without_a_server_it_says_what_to_set():
    with pytest.raises(UserError, match="set GPUSTATS_SMTP_URL"):
        mail.send("ana@example.org", "Hello", "Hello\n")
