"""Records from JSON, v0.0.38 to v0.0.45: the controller's (/slurm, squeue) and accounting's (/slurmdb, sacct)."""

import re
from collections.abc import Iterator
from typing import Any

from jobs import arrays, gres, values
from jobs.record import ENDING, WAITING, Record, Report

# Accounting stores these flags alone, as a run's last state. The empty state beneath them reads as PENDING.
FINAL_FLAGS = ("REQUEUED", "RESIZING", "REVOKED")
NOTHING_FOUND = {2017, 9003}  # an unknown job id, and an empty result
ASKED = re.compile(r"(?:^|,)(?:gres[:/])?((?:gpu|shard|mps)(?::(?![0-9]+(?:,|$))[^:=,]+)?)(?:[:=]([0-9]+))?(?=,|$)")


def errors(reply: Any) -> list[tuple[int | None, str]]:
    """Slurm's number and words for each fault. It may report them with HTTP 200."""
    found = []
    for error in _list(reply, "errors"):
        words = dict.fromkeys(filter(None, [_text(error, "error"), _text(error, "description")]))
        found.append((_number(error, "error_number") or _number(error, "errno"), ": ".join(words) or str(error)[:200]))
    return found


def cluster(reply: Any) -> str:
    return _text(reply, "meta", "slurm", "cluster")


def records(reply: Any, report: Report, now: int = 0) -> Iterator[Record]:
    """`now` is when Slurm was asked; without it, the reply has to show when it was made."""
    for number, job in enumerate(_list(reply, "jobs"), 1):
        try:
            job_id = _number(job, "job_id")
            if not job_id:
                raise ValueError("it has no job_id")
            record = Record(job_id=str(job_id), cluster=_text(job, "cluster") or cluster(reply), seen_at=now)
            record.name, record.account = _text(job, "name"), _text(job, "account")
            record.partition, record.qos, record.nodes = _text(job, "partition"), _text(job, "qos"), _text(job, "nodes")
            record.exit_code = _exit_code(job.get("exit_code"))
            if isinstance(job.get("time"), dict):
                yield _accounted(job, record)
            else:
                record.seen_at = now or _moment(reply, "last_update") or 0
                yield _queued(job, record)
        except ValueError as error:
            raw_id = str(_number(job, "job_id") or "")
            where = f"record {number} (job {raw_id or 'unknown'})"
            report.reject(where, error, raw_id, _text(job, "cluster") or cluster(reply))


def _accounted(job: dict[str, Any], record: Record) -> Record:
    record.display_id = _display_id(
        _number(job, "array", "job_id"), _number(job, "array", "task_id"), _text(job, "array", "task"),
        _number(job, "het", "job_id"), _number(job, "het", "job_offset"),
    )  # fmt: skip
    record.user = _text(job, "user") or _text(job, "association", "user")
    record.submit = _moment(job, "time", "submission") or 0
    record.start, record.end = _moment(job, "time", "start"), _moment(job, "time", "end")
    record.state = _accounted_state(_at(job, "state", "current"), has_ended=record.end is not None)
    record.suspended_seconds = _number(job, "time", "suspended") or 0
    record.alloc_tres, record.req_tres = _tres(_list(job, "tres", "allocated")), _tres(_list(job, "tres", "requested"))
    record.time_limit = _time_limit(_number(job, "time", "limit"))
    steps = _list(job, "steps")
    record.cpu_seconds = _cpu_seconds(job) or sum(map(_cpu_seconds, steps)) or None
    record.peak_memory = max(map(_peak_memory, steps), default=0) or None
    return record.settle(_number(job, "time", "elapsed"))


def _queued(job: dict[str, Any], record: Record) -> Record:
    record.is_accounted = False
    record.display_id = _display_id(
        _number(job, "array_job_id"), _number(job, "array_task_id"), _text(job, "array_task_string"),
        _number(job, "het_job_id"), _number(job, "het_job_offset"),
    )  # fmt: skip
    record.user = _text(job, "user_name")
    record.submit = _moment(job, "submit_time") or 0
    record.start, record.end = _moment(job, "start_time"), _moment(job, "end_time")
    # Before v0.0.40 a passing flag hides the state beneath it.
    state = _state(job.get("job_state"))
    is_requeued = state in ENDING and (record.start or 0) < record.submit
    record.state = {"REQUEUED": "PENDING", "RESIZING": "RUNNING"}.get(state, state)
    record.state = "PENDING" if is_requeued or state in WAITING else record.state
    record.alloc_tres, record.req_tres = _text(job, "tres_alloc_str"), _requested(job)
    record.gres_detail = ",".join(filter(None, map(_text, _list(job, "gres_detail"))))
    record.cpus = _number(job, "cpus")
    record.time_limit = _time_limit(_number(job, "time_limit"))
    if record.start and (changed := _moment(job, "suspend_time")):  # the last suspension or resumption
        until = max(record.seen_at, changed) if state == "SUSPENDED" else changed
        record.suspended_seconds = max(until - record.start - (_number(job, "pre_sus_time") or 0), 0)
    if record.start and (resized := _moment(job, "resize_time")) and record.start < resized <= (record.end or resized):
        record.submit = record.start = resized  # accounting starts another record there
        record.suspended_seconds = 0
    return record.settle(None)


def _time_limit(minutes: int | None) -> int | None:
    return minutes * 60 if minutes and minutes < 2**31 else None


def _requested(job: dict[str, Any]) -> str:
    """The TRES asked for, with the GPUs added at sites that record no GPU TRES."""
    tres = _text(job, "tres_req_str")
    if gres.gpus(tres, ""):
        return tres
    for scope, times in (("job", 1), ("node", _number(job, "node_count")), ("task", _number(job, "tasks"))):
        if asked := ASKED.findall(_text(job, f"tres_per_{scope}")):
            added = [f"gres/{kind}={int(count or 1) * (times or 1)}" for kind, count in asked]
            return ",".join(filter(None, [tres, *added]))
    return tres


def _display_id(array: int | None, task: int | None, tasks: str, het: int | None, offset: int | None) -> str:
    if array and task is not None:
        return f"{array}_{task}"
    if array and tasks:
        return arrays.waiting_id(array, tasks)
    return f"{het}+{offset or 0}" if het else ""


def _accounted_state(value: Any, has_ended: bool) -> str:
    """The state as sacct would print it: ["PENDING", "REQUEUED"] is a run that a requeue ended."""
    state = _state(value)
    if state == "PENDING" and has_ended and isinstance(value, list):
        return next((flag for flag in FINAL_FLAGS if flag in value), state)
    return state


def _state(value: Any) -> str:
    """In a list, the state comes before its flags."""
    words = [values.state(_text(word)) for word in (value if isinstance(value, list) else [value])]
    return next((word for word in words if word not in ENDING), words[0] if words else "")


def _exit_code(value: Any) -> str:
    if isinstance(value, dict) and "number" not in value:
        signal = _number(value, "signal", "id") or _number(value, "signal", "signal_id")
        return f"{_number(value, 'return_code') or 0}:{signal or 0}"
    status = _number(value)  # as wait() gives it
    return "" if status is None else f"{status >> 8 & 255}:{status & 127}"


def _tres(items: list[Any]) -> str:
    """As sacct writes it."""
    counts = {"/".join(filter(None, [_text(one, "type"), _text(one, "name")])): _number(one, "count") for one in items}
    return ",".join(sorted(f"{name}={count}{'M' if name == 'mem' else ''}" for name, count in counts.items() if count))


def _cpu_seconds(item: Any) -> float:
    total = _at(item, "time", "total")
    return (_number(total, "seconds") or 0) + (_number(total, "microseconds") or 0) / 1e6


def _peak_memory(step: Any) -> int:
    """Slurm files what a step used under "requested", in bytes."""
    used = _list(step, "tres", "requested", "total") + _list(step, "tres", "requested", "max")
    return max((_number(one, "count") or 0 for one in used if _text(one, "type") == "mem"), default=0)


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any, *path: str) -> list[Any]:
    found = _at(value, *path)
    return found if isinstance(found, list) else []


def _text(value: Any, *path: str) -> str:
    found = _at(value, *path)
    if isinstance(found, bool):  # old versions turn a name such as "true" or "12345" into that type
        return str(found).lower()
    return values.text(str(found)).strip() if isinstance(found, str | int | float) else ""


def _number(value: Any, *path: str) -> int | None:
    found = _at(value, *path)
    if isinstance(found, dict):
        found = found.get("number") if found.get("set", True) and not found.get("infinite") else None
    if isinstance(found, str) and re.fullmatch(r"[0-9]{1,18}", found):
        found = int(found)
    is_number = isinstance(found, int | float) and 0 <= found < 2**62 and found not in values.UNSET_NUMBERS
    return int(found) if is_number else None


def _moment(value: Any, *path: str) -> int | None:
    found, written = _number(value, *path), _at(value, *path)
    if found is None and isinstance(written, str) and written.lower() not in values.NOTHING:
        raise ValueError(f"its {'.'.join(path)}, {written[:40]!r}, is not in epoch seconds")
    return found or None
