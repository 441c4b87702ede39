"""Reads the JobID and JobIDRaw cells of a row, which a spreadsheet may have taken for numbers."""

import re
from dataclasses import dataclass

from jobs import arrays, values

JOB_ID = re.compile(r"(?P<number>[0-9]{1,10})(?P<part>_[0-9]{1,10}|_\[[^\]]*\]?|\+[0-9]{1,10})?(?P<step>[.,]\S+)?")
EXPONENT = re.compile(r"(?P<whole>[0-9])(?:[.,](?P<fraction>[0-9]+))?E\+?(?P<power>[0-9]{1,3})", re.I)
ZERO_FRACTION = re.compile(r"[.,]0+")


class NeedsRawId(ValueError):
    """The row is of an array task or a heterogeneous job, and has no JobIDRaw."""


@dataclass(slots=True)
class Ids:
    raw: str
    display: str
    is_step: bool
    has_zero_fraction: bool  # 101.0 is either step 0 of job 101, or the job as a decimal number


def read(job_id: str, raw_id: str, has_user: bool) -> Ids:
    """Raises ValueError if the cells do not say which job the row is of."""
    if job_id.isascii() and job_id.isdigit() and job_id == raw_id and len(job_id) <= 10:
        return Ids(str(int(job_id)), job_id, is_step=False, has_zero_fraction=False)

    cells = [_without_exponent(cell) for cell in (job_id, raw_id) if cell] or [""]
    # An id that was rounded has lost digits, so only the other cell can name the job.
    intact = [cell for cell in cells if not EXPONENT.fullmatch(cell)]
    if not intact or (intact[-1] != cells[-1] and re.fullmatch(r"[0-9]+[_+][0-9]+", intact[-1])):
        raise ValueError(f"a spreadsheet has rounded the job id to {cells[-1][:40]!r}; format that column as text")
    display = _parts(intact[0], has_user)
    if not display["step"] and values.GROUPED_DIGITS.fullmatch(intact[-1]):
        intact[-1] = values.ungrouped(intact[-1])
    raw = _parts(intact[-1], has_user)

    step = display["step"] or ""
    has_zero_fraction = not display["part"] and bool(ZERO_FRACTION.fullmatch(step))
    is_step = bool(step) and not has_zero_fraction
    # The tasks of an array that still wait go by the array's own id, and so does a heterogeneous job's first part.
    if raw["part"] and not raw["part"].startswith("_[") and raw["part"] != "+0" and not is_step:
        raise NeedsRawId(f"{raw[0][:40]} has no JobIDRaw")

    part = display["part"] or ""
    if part.startswith("_["):
        shown = arrays.waiting_id(display["number"], values.text(part.strip("_[]")))
    else:
        shown = display["number"] + part
    return Ids(str(int(raw["number"])), shown, is_step, has_zero_fraction)


def _without_exponent(cell: str) -> str:
    """Writes 1.01E+02 as 101. An id with more digits than the cell shows, such as 1.01E+05, is left as it is."""
    if not (number := EXPONENT.fullmatch(cell)):
        return cell
    fraction, power = number["fraction"] or "", int(number["power"])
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
