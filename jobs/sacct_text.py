"""Records from the text of `sacct --parsable2`."""

import re
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from itertools import product

from jobs import arrays, table, values
from jobs.errors import SlurmError
from jobs.record import Record, Report

# Each column that is needed, with those that will do in its place.
NEEDED = {
    "JobIDRaw": ("jobid",), "User": (), "Start": (), "End": ("elapsed", "elapsedraw"), "AllocTRES": ("allocgres",),
}  # fmt: skip
WANTED = ("Account", "Partition", "State", "Submit", "NodeList")
JOB_ID = re.compile(r"([0-9]{1,10})(_[0-9]+|_\[[^\]]*\]?|\+[0-9]+)?(\.\S+)?")
Row = dict[str, str]


def records(lines: Iterable[str], zone: tzinfo, report: Report) -> Iterator[Record]:
    """A job is held back until its steps, which follow it, have been read."""
    job: Record | None = None
    checked, columns = None, []
    for number, header, cells in table.rows(lines, report, _check):
        if header is not checked:
            checked, columns = header, [(name, at) for at, name in enumerate(header.names) if name in table.KNOWN]
        row = {name: cells[at].strip() for name, at in columns}
        job_id = ""
        try:
            job_id, display_id, is_step = _ids(row, report)
            if is_step:
                report.steps += 1
                if job and job.job_id == job_id:
                    job.peak_memory = max(job.peak_memory or 0, _peak_memory(row) or 0) or None
                continue
            found = _record(row, job_id, display_id, zone)
        except ValueError as error:
            report.reject(f"line {number}", error, job_id, values.text(row.get("cluster", "")))
            continue
        if job:
            yield job
        job = found
    if job:
        yield job


def _check(header: table.Header, report: Report) -> None:
    names = set(header.names)
    if missing := [name for name, others in NEEDED.items() if names.isdisjoint([name.lower(), *others])]:
        raise SlurmError(f"The input has no {' or '.join(missing)} column; make it with {table.COMMAND}.")
    if missing := [name for name in WANTED if name.lower() not in names]:
        report.note(f"The input has no {' or '.join(missing)} column; {table.COMMAND} gives them all.")


def _ids(row: Row, report: Report) -> tuple[str, str, bool]:
    shown = row.get("jobid") or row.get("jobidraw", "")
    raw, display = JOB_ID.fullmatch(row.get("jobidraw") or shown), JOB_ID.fullmatch(shown)
    if not raw or not display:
        raise ValueError(f"{(shown if raw else row.get('jobidraw') or shown)[:40]!r} is not a job id")
    is_step = bool(display[3])  # a spreadsheet may write the raw id 7 as 7.0
    # The tasks of an array that still wait go by the array's own id, and so does a heterogeneous job's first part.
    if raw[2] and not raw[2].startswith("_[") and raw[2] != "+0" and not is_step:
        report.failure = f"Array tasks and heterogeneous jobs need the JobIDRaw column; use {table.COMMAND}."
        raise ValueError(f"{shown} has no JobIDRaw")
    if display[2] and display[2].startswith("_["):
        shown = arrays.waiting_id(display[1], display[2].strip("_[]"))
    return str(int(raw[1])), values.text(shown), is_step


def _record(row: Row, job_id: str, display_id: str, zone: tzinfo) -> Record:
    def text(name: str) -> str:
        return values.text(row.get(name, ""))

    if text("alloctres").lower() not in values.NOTHING and not re.fullmatch(
        r"([^=,]+=[\w.-]+(,|$))+", text("alloctres")
    ):
        raise ValueError(f"{text('alloctres')[:40]!r} is not an AllocTRES such as cpu=8,gres/gpu=2")
    elapsed = values.duration(row.get("elapsedraw") or row.get("elapsed", ""))
    suspended = values.duration(row.get("suspended", ""))
    submit, start, end, offset = _times(row, zone, None if elapsed is None else elapsed + (suspended or 0))
    if suspended is None and elapsed and start and end and end - start - elapsed > 60:
        suspended = end - start - elapsed  # Elapsed leaves suspension out; a spreadsheet may drop the seconds
    return Record(
        cluster=text("cluster"),
        job_id=job_id,
        submit=submit or 0,
        display_id=display_id,
        name=text("jobname"),
        user=text("user"),
        account=text("account"),
        partition=text("partition"),
        qos=text("qos"),
        state=values.state(row.get("state", "")),
        exit_code=text("exitcode"),
        nodes=text("nodelist"),
        alloc_tres=text("alloctres") if "=" in text("alloctres") else "",
        req_tres=text("reqtres"),
        gres_detail=text("allocgres"),
        start=start,
        end=end,
        suspended_seconds=int(suspended or 0),
        cpus=values.size(row.get("alloccpus") or row.get("ncpus", "")),
        cpu_seconds=values.duration(row.get("totalcpu", "")) or None,  # without steps, sacct gives zero
        requested_memory=values.size(row.get("reqmem", ""), "M") or None,
        peak_memory=_peak_memory(row),
        utc_offset=offset,
    ).settle(None if elapsed is None else int(elapsed))


def _times(row: Row, zone: tzinfo, lasted: float | None) -> tuple[int | None, int | None, int | None, int | None]:
    """Submit, start, end and the offset assumed. When clocks go back, order and length say which hour is meant."""

    def misfit(choice: tuple[tuple[int | None, int | None], ...]) -> tuple[bool, float]:
        known, start, end = [at for at, _ in choice if at], choice[1][0], choice[2][0]
        return known != sorted(known), abs(end - start - lasted) if start and end and lasted is not None else 0

    unknown: list[tuple[int | None, int | None]] = [(None, None)]
    choices = list(
        product(*(values.moments(row.get(name, ""), zone) or unknown for name in ("submit", "start", "end")))
    )
    submit, start, end = choices[0] if len(choices) == 1 else min(choices, key=misfit)
    return submit[0], start[0], end[0], (submit if submit[0] else start)[1]


def _peak_memory(row: Row) -> int | None:
    """Over all tasks where sacct says so; MaxRSS is only the largest task's."""
    return values.tres(row.get("tresusageintot", ""), "").get("mem") or values.size(row.get("maxrss", "")) or None
