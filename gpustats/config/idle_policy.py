"""The idle policy's settings. Read while Django's own are, so it imports no model."""

import re
from dataclasses import dataclass, field
from functools import partial

from gpustats.accounting import gpu_models
from gpustats.config.environment import Environment, items, number
from gpustats.lib import times
from gpustats.lib.errors import UserError

EXEMPT_BY = ("user", "account", "partition", "qos")
EXEMPT_NAME = re.compile(r"[^\s=;*\"']+")
# A card is busy above its resting power. That is an estimate, and too high a limit cancels working jobs,
# so no default passes these.
HIGHEST_DEFAULT_WATTS = 100.0
HIGHEST_DEFAULT_WATTS_BY_FAMILY = {"H100": 150.0, "H200": 150.0}


@dataclass(frozen=True)
class Policy:
    mode: str = "off"
    after_seconds: int = 3600  # of idleness, before the first warning
    grace_seconds: int = 1800  # between steps
    watts: dict[str, float] = field(default_factory=dict)  # the site's limits, the most specific last
    exempt: frozenset[tuple[str, str]] = frozenset()  # such as ("user", "ana")
    webhook: str = field(default="", repr=False)

    @property
    def is_on(self) -> bool:
        return self.mode != "off"

    @property
    def cancels(self) -> bool:
        return self.mode == "cancel"

    def busy_watts(self, model: str) -> float:
        """Returns the power above which a card is busy: the site's most specific limit for it, else the default."""
        for words, watts in reversed(self.watts.items()):
            if all(gpu_models.names_model(word, model) for word in words.split()):
                return watts
        return _default_watts(model)


def read(env: Environment, has_mail: bool, has_slurm: bool) -> Policy:
    policy = Policy(
        mode=env.choice("GPUSTATS_IDLE_POLICY", "off", "warn", "cancel"),
        after_seconds=env.get("GPUSTATS_IDLE_AFTER", partial(_duration, fewest_minutes=20), Policy.after_seconds),
        grace_seconds=env.get("GPUSTATS_IDLE_GRACE", partial(_duration, fewest_minutes=5), Policy.grace_seconds),
        watts=env.get("GPUSTATS_IDLE_WATTS", _watts, {}),
        exempt=env.get("GPUSTATS_IDLE_EXEMPT", _exemptions, Policy.exempt),
        webhook=env.url("GPUSTATS_IDLE_WEBHOOK", "https", "http"),
    )
    if policy.is_on and not has_mail:
        raise UserError("GPUSTATS_IDLE_POLICY needs GPUSTATS_SMTP_URL and GPUSTATS_MAIL_FROM, to send its warnings.")
    if policy.is_on and not has_slurm:
        raise UserError("GPUSTATS_IDLE_POLICY needs SLURM_SERVER or GPUSTATS_SLURM_SOURCE=sacct, to know what runs.")
    return policy


def _default_watts(name: str) -> float:
    model = gpu_models.find(name)
    if model is None or model.resting_watts is None:
        return HIGHEST_DEFAULT_WATTS
    highest_watts = HIGHEST_DEFAULT_WATTS_BY_FAMILY.get(model.family, HIGHEST_DEFAULT_WATTS)
    return min(model.resting_watts, highest_watts)


def _duration(text: str, fewest_minutes: int) -> int:
    seconds = times.duration(text)
    if not fewest_minutes * 60 <= seconds <= 2 * times.DAY:
        raise ValueError(f"{text!r} is not from {fewest_minutes}m to 2d")
    return seconds


def _watts(text: str) -> dict[str, float]:
    """Parses "A100 PCIe=70,80" into limits by the words of a model's name, those with the most words last."""
    limits = {}
    for item in items(text):
        model, _, watts = item.rpartition("=")
        words = set(re.findall(r"[a-z0-9]+", model.lower()))
        limits[" ".join(sorted(words))] = number(watts.strip(), 1, 5000)
    models = sorted(limits, key=lambda model: len(model.split()))
    return {model: limits[model] for model in models}


def _exemptions(text: str) -> frozenset[tuple[str, str]]:
    exemptions = set()
    for item in items(text.lower()):
        kind, _, name = map(str.strip, item.partition("="))
        # A mistake here would leave someone's jobs unprotected without a word.
        if kind not in EXEMPT_BY or not EXEMPT_NAME.fullmatch(name):
            raise ValueError(f"{text!r} is not a list such as user=ana,user=bo,account=ops,partition=debug,qos=long")
        exemptions.add((kind, name))
    return frozenset(exemptions)
