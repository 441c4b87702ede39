"""Reads the JobID and JobIDRaw cells of a row, which a spreadsheet may have taken for numbers."""

import re
from dataclasses import dataclass

from jobs import arrays, values

JOB_ID = re.compile(r"(?P<number>[0-9]{1,10})(?P<part>_[0-9]{1,10}|_\[[^\]]*\]?|\+[0-9]{1,10})?(?P<step>[.,]\S+)?")
EXPONENT = re.compile(r"(?P<whole>[0-9])(?:[.,](?P<fraction>[0-9]+))?E\+?(?P<power>[0-9]{1,3})", re.I)
TASK_OR_COMPONENT = re.compile(r"[0-9]+[_+][0-9]+")
ZERO_FRACTION = re.compile(r"[.,]0+")


class NeedsRawId(ValueError):
    """The row is of an array task or a heterogeneous job, and has no JobIDRaw."""


@dataclass(slots=True)
class Ids:
    raw: str
    display: str
    is_step: bool
    has_zero_fraction: bool  # 101.0 is either step 0 of job 101, or the job as a decimal number
    waiting_tasks: str = ""


def read(job_id: str, raw_id: str, has_user: bool) -> Ids:
    """Returns the row's ids. Raises ValueError if the cells do not say which job the row is of."""
    if job_id.isascii() and job_id.isdigit() and job_id == raw_id and len(job_id) <= 10:
        return Ids(str(int(job_id)), job_id, is_step=False, has_zero_fraction=False)

    display_cell, raw_cell = _intact_cells(job_id, raw_id)
    display = _parts(display_cell, has_user)
    if not display["step"] and values.GROUPED_DIGITS.fullmatch(raw_cell):
        raw_cell = values.ungrouped(raw_cell)
    raw = _parts(raw_cell, has_user)

    step = display["step"] or ""
    has_zero_fraction = not display["part"] and bool(ZERO_FRACTION.fullmatch(step))
    is_step = bool(step) and not has_zero_fraction
    # The tasks of an array that still wait go by the array's own id, and so does a heterogeneous job's first part.
    if raw["part"] and not raw["part"].startswith("_[") and raw["part"] != "+0" and not is_step:
        raise NeedsRawId(f"{raw[0][:40]} has no JobIDRaw")
    return Ids(str(int(raw["number"])), _display_id(display), is_step, has_zero_fraction, _waiting_tasks(display))


def _intact_cells(job_id: str, raw_id: str) -> tuple[str, str]:
    """Returns the cells for the display id and the raw id. Each stands in if the other is empty or was rounded."""
    display_cell = _without_exponent(job_id or raw_id)
    raw_cell = _without_exponent(raw_id or job_id)
    if EXPONENT.fullmatch(raw_cell):
        if EXPONENT.fullmatch(display_cell) or TASK_OR_COMPONENT.fullmatch(display_cell):
            raise ValueError(f"a spreadsheet has rounded the job id to {raw_cell[:40]!r}; format that column as text")
        return display_cell, display_cell
    if EXPONENT.fullmatch(display_cell):
        return raw_cell, raw_cell
    return display_cell, raw_cell


def _display_id(parts: re.Match[str]) -> str:
    part = parts["part"] or ""
    if part.startswith("_["):
        return arrays.waiting_id(parts["number"], _waiting_tasks(parts))
    return parts["number"] + part


def _waiting_tasks(parts: re.Match[str]) -> str:
    part = parts["part"] or ""
    return values.text(part.strip("_[]")) if part.startswith("_[") else ""


def _without_exponent(cell: str) -> str:
    """Writes 1.01E+02 as 101. An id with more digits than the cell shows, such as 1.01E+05, is left as it is."""
    if not (number := EXPONENT.fullmatch(cell)):
        return cell
    fraction = number["fraction"] or ""
    power = int(number["power"])
    if len(fraction) < power or fraction[power:].strip("0"):
        return cell
    return number["whole"] + fraction[:power]


def _parts(cell: str, has_user: bool) -> re.Match[str]:
    # sacct gives a step no user, so with one, 1,234 is a job and not step 234 of job 1.
    if has_user and values.GROUPED_DIGITS.fullmatch(cell):
        if cell.count(".") == 1 and "," not in cell:
            raise ValueError(f"{cell!r} can be a step or a job id with a thousands mark; format that column as text")
        cell = values.ungrouped(cell)
    if not (parts := JOB_ID.fullmatch(cell)):
        raise ValueError(f"{cell[:40]!r} is not a job id")
    return parts
