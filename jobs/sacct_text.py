"""Records from the text of `sacct --parsable2`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache
from itertools import product

from jobs import date_order, dates, fragments, job_ids, table, values
from jobs.errors import SlurmError
from jobs.header import READ_COLUMNS, Header
from jobs.record import Record, Report

# Each column that is needed, with those that will do in its place.
NEEDED_COLUMNS = {
    "JobIDRaw": ("jobid",),
    "User": (),
    "Start": (),
    "End": ("elapsed", "elapsedraw"),
    "AllocTRES": ("allocgres",),
}
WANTED_COLUMNS = ("Account", "Partition", "State", "Submit", "NodeList")
TRES_LIST = re.compile(r"([^=,]+=[\w.-]+(,|$))+")
# A spreadsheet may drop the seconds, so lengths of time that differ by less than this agree.
ROUNDING_SECONDS = 60
UNSET: Sequence[dates.Moment | None] = (None,)
Row = dict[str, str]


@dataclass(slots=True)
class Times:
    submit: int | None
    start: int | None
    end: int | None
    utc_offset: int | None
    guessed: str = ""


def records(lines: Iterable[str], zone: tzinfo, report: Report, order: dates.Order | None = None) -> Iterator[Record]:
    """Yields a record for each job's row. A job is held back until its steps, which follow it, have been read."""
    calendar = dates.Calendar(zone, order)
    job: Record | None = None
    is_job_decimal = False
    for number, row in date_order.decided(_rows(lines, report), calendar):
        ids = None
        try:
            ids = job_ids.read(row.get("jobid", ""), row.get("jobidraw", ""), has_user=bool(row.get("user")))
            parent = job if job and job.job_id == ids.raw else None
            is_step = ids.is_step or _is_step_without_suffix(row, ids, parent, is_job_decimal)
            record = None if is_step else _record(row, ids, calendar)
        except ValueError as error:
            _reject(report, number, row, ids, error)
            continue

        if record is None or (parent and _is_filled_in_step(record, parent)):
            report.steps += 1
            if parent:
                parent.peak_memory = max(parent.peak_memory or 0, _peak_memory(row) or 0) or None
            continue
        if job:
            yield job
        job = record
        is_job_decimal = ids.has_zero_fraction
    if job:
        yield job


def _rows(lines: Iterable[str], report: Report) -> Iterator[tuple[int, Row]]:
    """Yields each row's known columns by name, with the number of its line."""
    current_header = None
    columns = []
    for number, header, cells in table.rows(lines, report, _check_header):
        if header is not current_header:
            current_header = header
            columns = [(name, index) for index, name in enumerate(header.names) if name in READ_COLUMNS]
        yield number, {name: cells[index].strip().rstrip("\0") for name, index in columns}


def _reject(report: Report, number: int, row: Row, ids: job_ids.Ids | None, error: ValueError) -> None:
    if isinstance(error, job_ids.NeedsRawId):
        report.failure = f"Array tasks and heterogeneous jobs need the JobIDRaw column; use {table.COMMAND}."
    if isinstance(error, dates.AmbiguousDate) and not report.failure:
        report.failure = f"Line {number}: {error}."
    raw_id = ids.raw if ids else ""
    report.reject(f"line {number}", error, raw_id, values.text(row.get("cluster", "")))


def _check_header(header: Header, report: Report) -> None:
    names = set(header.names)
    missing = [name for name, stand_ins in NEEDED_COLUMNS.items() if names.isdisjoint([name.lower(), *stand_ins])]
    if missing:
        raise SlurmError(f"The input has no {' or '.join(missing)} column", f"make it with {table.COMMAND}")
    missing = [name for name in WANTED_COLUMNS if name.lower() not in names]
    if missing:
        report.note(f"The input has no {' or '.join(missing)} column; {table.COMMAND} gives them all.")


def _is_step_without_suffix(row: Row, ids: job_ids.Ids, parent: Record | None, is_parent_decimal: bool) -> bool:
    """Tells step 123.0, which a spreadsheet may save as 123, from job 123, which it may save as 123.0."""
    if ids.has_zero_fraction and parent and not is_parent_decimal:
        return True
    if row.get("user"):
        return False
    if ids.has_zero_fraction or (parent and parent.user):
        return True
    # sacct gives a step no user and no partition, and its start as its submit time.
    return row.get("partition") == "" and row.get("submit", row["start"]) == row["start"]


def _is_filled_in_step(record: Record, job: Record) -> bool:
    """Whether a row that has its job's id and a user is a step all the same."""
    is_like_job = (record.submit, record.start, record.partition) == (job.submit, job.start, job.partition)
    return not is_like_job and record.cluster == job.cluster and fragments.lies_within(record, job)


def _record(row: Row, ids: job_ids.Ids, calendar: dates.Calendar) -> Record:
    alloc_tres = _alloc_tres(row.get("alloctres", ""))
    written_elapsed = row.get("elapsedraw") or row.get("elapsed", "")
    elapsed = values.duration(written_elapsed)
    suspended = values.duration(row.get("suspended", ""))
    lasted = None if elapsed is None else elapsed + (suspended or 0)
    times = _times(row, calendar, lasted)
    # Elapsed leaves suspension out. A spreadsheet's 2:00 may be hours, so that form shows none.
    if suspended is None and elapsed and times.start and times.end and written_elapsed.count(":") != 1:
        unexplained = times.end - times.start - elapsed
        suspended = unexplained if unexplained > ROUNDING_SECONDS else 0
    record = Record(
        cluster=values.text(row.get("cluster", "")),
        job_id=ids.raw,
        submit=times.submit or 0,
        display_id=ids.display,
        name=values.text(row.get("jobname", "")),
        user=values.text(row.get("user", "")),
        account=values.text(row.get("account", "")),
        partition=values.text(row.get("partition", "")),
        qos=values.text(row.get("qos", "")),
        state=values.state(row.get("state", "")),
        exit_code=values.text(row.get("exitcode", "")),
        nodes=values.text(row.get("nodelist", "")),
        alloc_tres=alloc_tres,
        req_tres=values.text(row.get("reqtres", "")),
        gres_detail=values.text(row.get("allocgres", "")),
        start=times.start,
        end=times.end,
        suspended_seconds=int(suspended or 0),
        cpus=values.size(row.get("alloccpus") or row.get("ncpus", "")),
        cpu_seconds=values.duration(row.get("totalcpu", "")) or None,  # without steps, sacct gives zero
        requested_memory=values.size(row.get("reqmem", ""), "M") or None,
        peak_memory=_peak_memory(row),
        utc_offset=times.utc_offset,
        guessed_times=times.guessed,
        time_limit=_time_limit(row.get("timelimit", ""), row.get("timelimitraw", "")),
        eligible=_eligible(row.get("eligible", ""), calendar, times),
        reason=values.text(row.get("reason", "")),
        waiting_tasks=ids.waiting_tasks,
        submit_line=values.text(row.get("submitline", "")),
        work_dir=values.text(row.get("workdir", "")),
        stdout=values.text(row.get("stdout", "")),
        stderr=values.text(row.get("stderr", "")),
    )
    return record.settle(None if elapsed is None else int(elapsed))


@lru_cache(maxsize=4096)
def _alloc_tres(written: str) -> str:
    tres = values.text(written)
    if tres.lower() in values.NOTHING:
        return ""
    if not TRES_LIST.fullmatch(tres):
        raise ValueError(f"{tres[:40]!r} is not an AllocTRES such as cpu=8,gres/gpu=2")
    return tres


def _times(row: Row, calendar: dates.Calendar, lasted: float | None) -> Times:
    """Reads the row's times. When clocks go back, their order and the elapsed time say which hour is meant."""
    submits = calendar.moments(row.get("submit", "")) or UNSET
    starts = calendar.moments(row.get("start", "")) or UNSET
    ends = calendar.moments(row.get("end", "")) or UNSET
    if len(submits) == len(starts) == len(ends) == 1:
        return _choice(submits[0], starts[0], ends[0])

    choices = [_choice(*moments) for moments in product(submits, starts, ends)]
    least_misfit = min(_misfit(choice, lasted) for choice in choices)
    fitting = [choice for choice in choices if _misfit(choice, lasted) == least_misfit]
    guessed_columns = []
    for column in date_order.TIME_COLUMNS:
        meanings = {getattr(times, column) for times in fitting}
        if len(meanings) > 1:
            guessed_columns.append(column)
    earliest = fitting[0]
    if earliest.submit is None and "start" in guessed_columns:  # the start will stand in for it
        guessed_columns.insert(0, "submit")
    earliest.guessed = ",".join(guessed_columns)
    return earliest


def _eligible(written: str, calendar: dates.Calendar, times: Times) -> int | None:
    """Reads the eligible time, or gives None. When clocks go back, it is the first that is not before the submit."""
    try:
        meanings = [moment.seconds for moment in calendar.moments(written)]
    except ValueError:
        return None
    return min(meanings, key=lambda seconds: seconds < (times.submit or 0), default=None)


def _choice(submit: dates.Moment | None, start: dates.Moment | None, end: dates.Moment | None) -> Times:
    first = submit or start
    return Times(
        submit=submit.seconds if submit else None,
        start=start.seconds if start else None,
        end=end.seconds if end else None,
        utc_offset=first.utc_offset if first else None,
    )


def _misfit(times: Times, lasted: float | None) -> tuple[bool, float]:
    """Ranks a choice of times: first by whether they are out of order, then by how far they miss the elapsed time."""
    known = [seconds for seconds in (times.submit, times.start, times.end) if seconds]
    is_out_of_order = known != sorted(known)
    if times.start and times.end and lasted is not None:
        return is_out_of_order, abs(times.end - times.start - lasted)
    return is_out_of_order, 0


@lru_cache(maxsize=256)
def _time_limit(written: str, written_minutes: str) -> int | None:
    """Returns seconds. None for UNLIMITED, Partition_Limit and any form that sacct does not write."""
    if written.count(":") == 2 and values.DURATION.fullmatch(written):
        return int(values.duration(written) or 0) or None
    if minutes := re.fullmatch(r"([0-9]{1,9})(\.0)?", written_minutes):
        return int(minutes[1]) * 60 or None
    return None


def _peak_memory(row: Row) -> int | None:
    """Returns bytes, over all tasks where sacct says so. MaxRSS is only the largest task's."""
    usage = values.tres(row.get("tresusageintot", ""), memory_unit="")
    return usage.get("mem") or values.size(row.get("maxrss", "")) or None
