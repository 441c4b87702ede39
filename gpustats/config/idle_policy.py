"""The idle policy's settings. Read while Django's own are, so it imports no model."""

import re
from dataclasses import dataclass, field
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

from gpustats.accounting import gpu_models
from gpustats.config.environment import Environment, items, number
from gpustats.lib import times
from gpustats.lib.errors import UserError

EXEMPT_BY = ("user", "account", "partition", "qos")
DOMAIN = r"[A-Za-z0-9]+([.-]+[A-Za-z0-9]+)*"
ADDRESS = re.compile(rf"[\w+'$-]+(\.[\w+'$-]+)*@{DOMAIN}", re.ASCII)
# A card is busy above its resting power. That is an estimate, and too high a limit cancels working jobs,
# so no default passes these.
HIGHEST_DEFAULT_WATTS = 100.0
HIGHEST_DEFAULT_WATTS_BY_FAMILY = {"H100": 150.0, "H200": 150.0}


@dataclass(frozen=True)
class Policy:
    mode: str = "off"
    after: int = 3600  # seconds, like the next
    grace: int = 1800
    watts: dict[str, float] = field(default_factory=dict)  # the site's limits, the most specific last
    exempt: frozenset[tuple[str, str]] = frozenset()
    smtp_url: str = field(default="", repr=False)
    sender: str = ""
    domain: str = ""
    webhook: str = field(default="", repr=False)

    @property
    def is_on(self) -> bool:
        return self.mode != "off"

    @property
    def cancels(self) -> bool:
        return self.mode == "cancel"

    @property
    def secrets(self) -> list[str]:
        passwords = [urlsplit(url).password or "" for url in (self.smtp_url, self.webhook)]
        return [self.webhook, *passwords, *map(unquote, passwords)]

    def busy_watts(self, model: str) -> float:
        """The power above which a card is busy: the site's last entry whose words all name it, else the default."""
        for words, watts in reversed(self.watts.items()):
            if all(gpu_models.names_model(word, model) for word in words.split()):
                return watts
        return _default_watts(model)


def read(env: Environment, has_slurm: bool) -> Policy:
    policy = Policy(
        mode=env.choice("GPUSTATS_IDLE_POLICY", "off", "warn", "cancel"),
        after=env.get("GPUSTATS_IDLE_AFTER", lambda text: _duration(text, 20), Policy.after),
        grace=env.get("GPUSTATS_IDLE_GRACE", lambda text: _duration(text, 5), Policy.grace),
        watts=env.get("GPUSTATS_IDLE_WATTS", _watts, {}),
        exempt=env.get("GPUSTATS_IDLE_EXEMPT", _exemptions, Policy.exempt),
        smtp_url=env.url("GPUSTATS_SMTP_URL", "smtp", "smtps"),
        sender=env.get("GPUSTATS_MAIL_FROM", _sender, ""),
        domain=env.get("GPUSTATS_MAIL_DOMAIN", _domain, ""),
        webhook=env.url("GPUSTATS_IDLE_WEBHOOK", "https", "http"),
    )
    if policy.is_on and not (urlsplit(policy.smtp_url).hostname and policy.sender):
        raise UserError("GPUSTATS_IDLE_POLICY needs GPUSTATS_SMTP_URL and GPUSTATS_MAIL_FROM, to send its warnings.")
    if policy.is_on and not has_slurm:
        raise UserError("GPUSTATS_IDLE_POLICY needs SLURM_SERVER or GPUSTATS_SLURM_SOURCE=sacct, to know what runs.")
    return policy


def _default_watts(name: str) -> float:
    model = gpu_models.find(name)
    if model is None or model.resting_watts is None:
        return HIGHEST_DEFAULT_WATTS
    return min(model.resting_watts, HIGHEST_DEFAULT_WATTS_BY_FAMILY.get(model.family, HIGHEST_DEFAULT_WATTS))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def _duration(text: str, fewest_minutes: int) -> int:
    if not fewest_minutes * 60 <= (seconds := times.duration(text)) <= 2 * times.DAY:
        raise ValueError(f"{text!r} is not from {fewest_minutes}m to 2d")
    return seconds


def _watts(text: str) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in items(text)]
    given = {" ".join(sorted(_words(name))): number(watts.strip(), 1, 5000) for name, _, watts in pairs}
    return dict(sorted(given.items(), key=lambda pair: len(pair[0].split())))


def _exemptions(text: str) -> frozenset[tuple[str, str]]:
    pairs = [item.lower().partition("=") for item in items(text)]
    found = frozenset((kind.strip(), name.strip()) for kind, _, name in pairs)
    # A mistake here would leave someone's jobs unprotected without a word.
    if not all(kind in EXEMPT_BY and re.fullmatch(r"[^\s=;*\"']+", name) for kind, name in found):
        raise ValueError(f"{text!r} is not a list such as user=ana,user=bo,account=ops,partition=debug,qos=long")
    return found


def _sender(text: str) -> str:
    if not text.isprintable() or not ADDRESS.fullmatch(parseaddr(text)[1]):
        raise ValueError(f"{text!r} is not an address such as hpc@example.org")
    return text


def _domain(text: str) -> str:
    if not re.fullmatch(DOMAIN, domain := text.removeprefix("@")):
        raise ValueError(f"{text!r} is not a domain such as example.org")
    return domain
