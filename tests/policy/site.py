"""A site whose clock the test moves, with a real SMTP server and a real webhook on loopback."""

import contextlib
import email
import email.policy
import json
import time
from dataclasses import replace
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from gpustats.config.idle_policy import Policy
from gpustats.config.mail import MailSettings
from gpustats.ledger import lock
from gpustats.ledger.ingest.fetch import LAG
from gpustats.policy import enforcing
from gpustats.policy.models import Action
from jobs.models import Run as SlurmRun
from tests.support import ledger
from tests.support.cluster import STALE, Run
from tests.support.product import HOUR
from tests.support.services import free_port
from tests.support.stand_in import stand_in

POWER = "DCGM_FI_DEV_POWER_USAGE"


class Mailbox:
    def __init__(self):
        self.messages, self.recipients, self.refuses = [], [], lambda message: False

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if self.refuses(message):
            return "451 Try again later"
        self.messages.append(message)
        self.recipients += envelope.rcpt_tos
        return "250 OK"

    @property
    def subjects(self):
        return [message["Subject"] for message in self.messages]


@contextlib.contextmanager
def smtp(scheme="smtp", **options):
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=free_port(), ready_timeout=120, **options)
    mailbox.url = f"{scheme}://127.0.0.1:{server.port}"
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@contextlib.contextmanager
def webhook():
    hook = SimpleNamespace(posts=[], status=200)

    def answer(_, body):
        if hook.status == 200:
            hook.posts.append(json.loads(body))
        return hook.status, []

    with stand_in(answer) as url:
        hook.url = f"{url}/hooks/s3cret"
        yield hook


def alive(series):
    """A real card's power is never quite steady."""
    return [
        (labels, [(t, v + t // 120 % 3 if labels["__name__"] == POWER and v is not STALE else v) for t, v in samples])
        for labels, samples in series
    ]


class Site:
    """Idle after 20 minutes, and 5 between steps. Minutes count from `start`."""

    def __init__(self, settings, monkeypatch, mail, start):
        self.settings, self.mail, self.start = settings, mail, start
        self.now, self.read = start, start // HOUR * HOUR
        self.runs, self.spoil, self.captures = [], lambda series: series, True
        self.sync = lambda: SlurmRun.objects.filter(end=None).update(seen_at=self.now)
        monkeypatch.setattr(time, "time", lambda: self.now)
        settings.IDLE_POLICY = Policy("warn", 1200, 300)
        settings.MAIL = MailSettings(mail.url, "hpc@example.org", "example.org")

    def configure_mail(self, **changes):
        self.settings.MAIL = replace(self.settings.MAIL, **changes)

    def configure(self, **changes):
        self.settings.IDLE_POLICY = replace(self.settings.IDLE_POLICY, **changes)

    def at(self, minute):
        return self.start + 60 * minute

    def measure(self, raw_id, devices, use=0, watts=None):
        """`use` is a percentage, or a function of the device's position and the minute."""
        shape = (lambda position, seconds: use(position, seconds // 60)) if callable(use) else use
        self.runs.append(Run(raw_id, devices, self.start, self.at(600), shape, watts=watts))

    def job(self, raw_id="7", devices=None, use=0, watts=None, **record):
        devices = devices or ledger.gpus("a", 2)
        self.measure(raw_id, devices, use, watts)
        record = {"nodes": devices[0].host, "tres": f"gres/gpu={len(devices)}", "has_gpus": True} | record
        ledger.record(raw_id, self.start, None, **record)

    def run_to(self, minute, step=2):
        while self.now < self.at(minute):
            self.now = min(self.now + 60 * step, self.at(minute))
            self.sync()
            while self.captures and self.read < self.now - LAG:
                self._capture(min(self.now - LAG, self.read // HOUR * HOUR + HOUR))
            enforcing.on_schedule()

    def _capture(self, end):
        series = [one for run in self.runs for one in run.series(self.read - 320, end + LAG)]
        ledger.append(self.spoil(alive(series)), self.read, end)
        with lock.writing() as state:
            state.cursor = self.read = end

    def log(self, **filters):
        actions = Action.objects.filter(**filters).order_by("id")
        return [((one.time - self.start) // 60, one.step, one.outcome) for one in actions]
