"""The settings for sending mail."""

from dataclasses import dataclass, field
from email.utils import parseaddr
from urllib.parse import urlsplit

from gpustats.config.environment import Environment
from gpustats.lib.addresses import ADDRESS, DOMAIN


@dataclass(frozen=True)
class MailSettings:
    smtp_url: str = field(default="", repr=False)
    sender: str = ""
    domain: str = ""  # of users whose account has no address

    @property
    def is_set_up(self) -> bool:
        return bool(urlsplit(self.smtp_url).hostname and self.sender)


def read(env: Environment) -> MailSettings:
    return MailSettings(
        smtp_url=env.url("GPUSTATS_SMTP_URL", "smtp", "smtps"),
        sender=env.get("GPUSTATS_MAIL_FROM", _sender, ""),
        domain=env.get("GPUSTATS_MAIL_DOMAIN", domain, ""),
    )


def _sender(text: str) -> str:
    _, address = parseaddr(text)
    if not text.isprintable() or not ADDRESS.fullmatch(address):
        raise ValueError(f"{text!r} is not an address such as hpc@example.org")
    return text


def domain(text: str) -> str:
    name = text.removeprefix("@")
    if not DOMAIN.fullmatch(name):
        raise ValueError(f"{text!r} is not a domain such as example.org")
    return name
