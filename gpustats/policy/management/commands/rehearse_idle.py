import time
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gpustats.accounting.durations import in_words
from gpustats.accounting.measurements import HOUR
from gpustats.ledger.models import Measurement
from gpustats.lib import command
from gpustats.policy import rehearsal
from gpustats.policy.decision import Step
from gpustats.policy.messages import clock, plain


class Command(command.Command):
    help = "List what the idle policy would have done in a past range; sends and stores nothing"

    def add_arguments(self, parser: CommandParser) -> None:
        command.add_range(parser)

    def handle(self, *, start: float, end: float | None, **_: Any) -> None:
        end = time.time() if end is None else end
        if start >= end:
            raise CommandError("--from must be before --to, and in the past.")
        if not Measurement.objects.filter(hour__gt=start - HOUR, hour__lt=end, run__isnull=False).exists():
            raise CommandError("No job in this range has both samples and Slurm's record; try `gpustats backfill`.")
        policy = settings.IDLE_POLICY
        policy = policy if policy.is_on else replace(policy, mode="cancel")
        terms = f"idle for {in_words(policy.after_seconds)}, {in_words(policy.grace_seconds)} between steps"
        self.stdout.write(f"Rehearsing GPUSTATS_IDLE_POLICY={policy.mode}: {terms}.")
        found = rehearsal.rehearse(start, end, policy)
        for event in found.events:
            who = f"job {event.run.display_id} of {event.run.user} on {event.run.nodes}"
            self.stdout.write(f"{clock(event.time)}  {event.step:14}  {plain(who)}{_note(event)}")
        warned = {event.run.id for event in found.events}
        cancelled = [event for event in found.events if event.step == Step.CANCEL]
        self.stdout.write(
            f"Jobs warned: {len(warned)}. Cancelled: {len(cancelled)}, of which"
            f" {sum(event.worked_later for event in cancelled)} went on to work."
            f" GPU-hours freed: {sum(event.freed_seconds for event in cancelled) / HOUR:.1f}."
        )
        for reason, count in found.spared.most_common():
            self.stdout.write(f"Left alone because {reason}: {count}.")


def _note(event: rehearsal.Event) -> str:
    if event.step != Step.CANCEL:
        return event.reason and f": {event.reason}"
    return f": frees {event.freed_seconds / HOUR:.1f} GPU-hours" + ", but it went on to work" * event.worked_later
