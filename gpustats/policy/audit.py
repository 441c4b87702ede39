"""Does each thing once, and keeps the record of it."""

import logging
import time
from collections.abc import Callable

from django.db import IntegrityError, transaction

from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact
from gpustats.policy.models import Action, Spell
from jobs.errors import ResultUnknown
from jobs.models import Run

FIRST_RETRY_SECONDS = 120
LONGEST_RETRY_SECONDS = 3600
logger = logging.getLogger(__name__)


def entry(run: Run, step: str, channel: str, **fields: object) -> Action:
    """Returns an entry for the audit log, not yet saved."""
    return Action(
        time=time.time(),
        cluster=run.cluster,
        raw_id=run.job_id,
        display_id=run.display_id,
        run_start=run.start or 0,
        user=run.user,
        step=step,
        channel=channel,
        **fields,
    )


def claim(spell: Spell, run: Run, step: str, channel: str, deadline: float | None = None) -> Action | None:
    """Gives one caller the right to try. Only a known failure is tried again: one cut short may have worked."""
    action = entry(run, step, channel, spell=spell, deadline=deadline)
    previous = spell.action_set.filter(step=step, channel=channel).order_by("attempt").last()
    if previous:
        if previous.outcome != Action.Outcome.FAILED or action.time < _retry_time(previous):
            return None
        action.attempt = previous.attempt + 1
    try:
        with transaction.atomic():
            if not Spell.objects.select_for_update().filter(id=spell.id, is_open=True):
                return None
            action.save()
    except IntegrityError:  # another process has claimed this attempt
        return None
    return action


def _retry_time(failed: Action) -> float:
    """Returns when to try again. The pause doubles with each failure."""
    doublings = min(failed.attempt - 1, 10)
    return failed.time + min(FIRST_RETRY_SECONDS << doublings, LONGEST_RETRY_SECONDS)


def carry_out(action: Action, deed: Callable[[], str]) -> None:
    """Does the deed, and records how it went. One whose result is unknown stays begun."""
    try:
        detail = deed()
    except ResultUnknown as error:
        record(action, Action.Outcome.BEGUN, str(error))
    except UserError as error:
        record(action, Action.Outcome.FAILED, str(error))
    else:
        record(action, Action.Outcome.DONE, detail)


def record(action: Action, outcome: Action.Outcome, detail: str) -> None:
    """Writes an entry's outcome, unless another process has settled it meanwhile."""
    if outcome != Action.Outcome.DONE:
        detail = redact(detail).replace("\0", "")
        logger.warning("The %s by %s: %s. %s", action, action.channel, outcome.label, detail)
    Action.objects.filter(id=action.id, outcome=Action.Outcome.BEGUN).update(outcome=outcome, detail=detail)
    action.refresh_from_db()
