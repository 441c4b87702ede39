"""Bounds and merges a record's details: what it waited for, and how it was submitted. No bill depends on them."""

from typing import TYPE_CHECKING

from jobs import plausible

if TYPE_CHECKING:
    from jobs.record import Record

PATH_FIELDS = ("work_dir", "stdout", "stderr")
FIELDS = (
    "lacks_submit", "eligible", "reason", "reason_note", "reason_at", "expected_start", "suspension_changed_at",
    "waiting_tasks", "submit_line", "is_batch", *PATH_FIELDS,
)  # fmt: skip
NO_REASON = "None"  # the controller's word for a job that it has yet to look at
MAX_REASON_CHARACTERS = 100
MAX_NOTE_CHARACTERS = 300
MAX_SUBMIT_LINE_CHARACTERS = 4096
MAX_PATH_CHARACTERS = 4096  # Linux's own limit
MAX_TASKS_CHARACTERS = 100_000
# Accounting keeps a reason after it has stopped applying, so it counts as this much older than the controller's.
ACCOUNTING_LAG_SECONDS = 600


def settle(record: "Record", is_waiting: bool) -> None:
    """Cuts or drops what is too long or impossible. Users choose these, so they never cost a record its place."""
    record.submit_line = _shortened(record.submit_line, MAX_SUBMIT_LINE_CHARACTERS)
    for name in PATH_FIELDS:
        if len(getattr(record, name)) > MAX_PATH_CHARACTERS:
            setattr(record, name, "")  # part of a path would name another file
    if len(record.waiting_tasks) > MAX_TASKS_CHARACTERS:
        record.waiting_tasks = ""
    latest = record.submit + plausible.MAX_DURATION_SECONDS
    record.eligible = _within(record.eligible, plausible.FIRST_SLURM_RELEASE, latest)
    record.suspension_changed_at = _within(record.suspension_changed_at, record.start or latest, latest)
    if is_waiting:
        record.expected_start = _within(record.expected_start, record.submit, latest)
        _settle_reason(record)
    else:
        record.reason = record.reason_note = ""
        record.expected_start = None


def _settle_reason(record: "Record") -> None:
    """Leaves the code alone in `reason`, where Slurm wrote "ReqNodeNotAvail, UnavailableNodes:gpu01"."""
    code, _, remark = record.reason.strip("()").partition(",")
    if record.is_accounted and code == NO_REASON:
        code = ""
    note = (record.reason_note or remark).removeprefix(code).lstrip(", ")
    record.reason = code[:MAX_REASON_CHARACTERS]
    record.reason_note = _shortened(note, MAX_NOTE_CHARACTERS)


def _shortened(text: str, most_characters: int) -> str:
    return text if len(text) <= most_characters else text[: most_characters - 1] + "…"


def _within(moment: int | None, earliest: int, latest: int) -> int | None:
    return moment if moment and earliest <= moment <= latest else None


def date_reason(record: "Record") -> None:
    """Sets when the reason held. A file's records learn their `seen_at` only once all of it has been read."""
    if record.reason_at is None and (record.reason or record.expected_start):
        record.reason_at = record.seen_at - (ACCOUNTING_LAG_SECONDS if record.is_accounted else 0)


def merge(merged: "Record", winner: "Record", loser: "Record", is_retimed: bool) -> None:
    """Gives `merged`, a copy of `winner`, the details that only `loser` has, or has a later word on."""
    merged.lacks_submit = winner.lacks_submit and loser.lacks_submit
    if winner.eligible is None and loser.eligible:
        merged.eligible = loser.eligible + (winner.submit - loser.submit if is_retimed else 0)
    if (loser.reason_at or 0) > (winner.reason_at or 0):
        merged.reason = loser.reason
        merged.reason_note = loser.reason_note
        merged.reason_at = loser.reason_at
        merged.expected_start = loser.expected_start
    merged.suspension_changed_at = max(winner.suspension_changed_at or 0, loser.suspension_changed_at or 0) or None
    if not winner.waiting_tasks and merged.display_id == loser.display_id:
        merged.waiting_tasks = loser.waiting_tasks
    merged.submit_line = winner.submit_line or loser.submit_line
    if winner.is_batch is None:
        merged.is_batch = loser.is_batch
    for name in PATH_FIELDS:
        setattr(merged, name, _fuller_path(getattr(winner, name), getattr(loser, name)))


def _fuller_path(path: str, other: str) -> str:
    """Returns `path`, or `other` if that is the same path with its folder."""
    return other if not path or other.endswith(f"/{path}") else path
