"""Records from JSON, v0.0.38 to v0.0.45: the controller's (/slurm, squeue) and accounting's (/slurmdb, sacct)."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobs import arrays, gres, values
from jobs.record import ENDING, WAITING, Record, Report

# Accounting stores these flags alone, as a run's last state. The empty state beneath them reads as PENDING.
FINAL_FLAGS = ("REQUEUED", "RESIZING", "REVOKED")
NOTHING_FOUND_ERRORS = {2017, 9003}  # an unknown job id, and an empty result
# Such as gres/gpu:a100:2 in tres_per_node. The groups are gpu:a100 and 2.
GPU_REQUEST = re.compile(
    r"(?:^|,)(?:gres[:/])?((?:gpu|shard|mps)(?::(?![0-9]+(?:,|$))[^:=,]+)?)(?:[:=]([0-9]+))?(?=,|$)"
)


class ReplyError(NamedTuple):
    number: int | None
    words: str

    @property
    def means_nothing_found(self) -> bool:
        return self.number in NOTHING_FOUND_ERRORS


def errors(reply: Any) -> list[ReplyError]:
    """Returns the errors in a reply. Slurm may report them with HTTP 200."""
    return [_reply_error(error) for error in list_at(reply, "errors")]


def _reply_error(error: Any) -> ReplyError:
    number = number_at(error, "error_number") or number_at(error, "errno")
    name = text_at(error, "error")
    description = text_at(error, "description")
    if name and description and name != description:
        return ReplyError(number, f"{name}: {description}")
    return ReplyError(number, name or description or str(error)[:200])


def cluster(reply: Any) -> str:
    return text_at(reply, "meta", "slurm", "cluster")


def records(reply: Any, report: Report, now: int = 0) -> Iterator[Record]:
    """Yields the reply's records. `now` is when Slurm was asked; without it, the reply has to show when it was made."""
    for position, job in enumerate(list_at(reply, "jobs"), 1):
        raw_id = str(number_at(job, "job_id") or "")
        cluster_name = text_at(job, "cluster") or cluster(reply)
        try:
            record = _common_fields(job, raw_id, cluster_name)
            if isinstance(job.get("time"), dict):
                record.seen_at = now
                yield _from_accounting(job, record)
            else:
                record.seen_at = now or _moment(reply, "last_update") or 0
                yield _from_controller(job, record)
        except ValueError as error:
            report.reject(f"record {position} (job {raw_id or 'unknown'})", error, raw_id, cluster_name)


def _common_fields(job: Any, raw_id: str, cluster_name: str) -> Record:
    """Returns a record of what accounting and the controller write alike."""
    if not raw_id:
        raise ValueError("it has no job_id")
    return Record(
        job_id=raw_id,
        cluster=cluster_name,
        name=text_at(job, "name"),
        account=text_at(job, "account"),
        partition=text_at(job, "partition"),
        qos=text_at(job, "qos"),
        nodes=text_at(job, "nodes"),
        exit_code=_exit_code(job.get("exit_code")),
        submit_line=text_at(job, "submit_line"),
    )


def _from_accounting(job: dict[str, Any], record: Record) -> Record:
    record.display_id = _display_id(
        array_id=number_at(job, "array", "job_id"),
        task_id=number_at(job, "array", "task_id"),
        waiting_tasks=text_at(job, "array", "task"),
        het_id=number_at(job, "het", "job_id"),
        het_offset=number_at(job, "het", "job_offset"),
    )
    record.user = text_at(job, "user") or text_at(job, "association", "user")
    record.submit = _moment(job, "time", "submission") or 0
    record.start = _moment(job, "time", "start")
    record.end = _moment(job, "time", "end")
    record.state = _accounting_state(_at(job, "state", "current"), has_ended=record.end is not None)
    record.suspended_seconds = number_at(job, "time", "suspended") or 0
    record.alloc_tres = _tres(list_at(job, "tres", "allocated"))
    record.req_tres = _tres(list_at(job, "tres", "requested"))
    record.time_limit = _time_limit(number_at(job, "time", "limit"))
    record.eligible = number_at(job, "time", "eligible")
    record.reason = text_at(job, "state", "reason")
    throttle = number_at(job, "array", "limits", "max", "running", "tasks")
    record.waiting_tasks = _waiting_tasks(record, text_at(job, "array", "task"), throttle)
    record.work_dir = text_at(job, "working_directory")
    record.stdout = text_at(job, "stdout") or text_at(job, "stdout_expanded")
    record.stderr = text_at(job, "stderr") or text_at(job, "stderr_expanded")
    steps = list_at(job, "steps")
    record.cpu_seconds = _cpu_seconds(job) or sum(map(_cpu_seconds, steps)) or None
    record.peak_memory = max(map(_peak_memory, steps), default=0) or None
    return record.settle(number_at(job, "time", "elapsed"))


def _from_controller(job: dict[str, Any], record: Record) -> Record:
    record.is_accounted = False
    record.display_id = _display_id(
        array_id=number_at(job, "array_job_id"),
        task_id=number_at(job, "array_task_id"),
        waiting_tasks=text_at(job, "array_task_string"),
        het_id=number_at(job, "het_job_id"),
        het_offset=number_at(job, "het_job_offset"),
    )
    record.user = text_at(job, "user_name")
    record.submit = _moment(job, "submit_time") or 0
    record.start = _moment(job, "start_time")
    record.end = _moment(job, "end_time")
    record.state = _controller_state(job.get("job_state"), record)
    record.alloc_tres = text_at(job, "tres_alloc_str")
    record.req_tres = _requested_tres(job)
    details = [text_at(node_detail) for node_detail in list_at(job, "gres_detail")]
    record.gres_detail = ",".join(filter(None, details))
    record.cpus = number_at(job, "cpus")
    record.time_limit = _time_limit(number_at(job, "time_limit"))
    record.suspended_seconds = _suspended_seconds(job, record)
    _add_controller_details(job, record)

    resized_at = _moment(job, "resize_time") if record.start else None
    if record.start and resized_at and record.start < resized_at <= (record.end or resized_at):
        record.submit = record.start = resized_at  # accounting starts another record there
        record.suspended_seconds = 0
    return record.settle(None)


def _add_controller_details(job: dict[str, Any], record: Record) -> None:
    record.eligible = number_at(job, "eligible_time")
    record.reason = text_at(job, "state_reason")
    record.reason_note = text_at(job, "state_description")
    if record.reason.startswith("Dependency"):
        record.reason_note = text_at(job, "dependency")
    record.expected_start = record.start
    if record.state in ("RUNNING", "SUSPENDED"):
        record.suspension_changed_at = number_at(job, "suspend_time")
    record.waiting_tasks = _waiting_tasks(record, text_at(job, "array_task_string"), number_at(job, "array_max_tasks"))
    if isinstance(job.get("batch_flag"), bool):
        record.is_batch = job["batch_flag"]
    record.work_dir = text_at(job, "current_working_directory")
    record.stdout = text_at(job, "standard_output") or text_at(job, "stdout_expanded")
    record.stderr = text_at(job, "standard_error") or text_at(job, "stderr_expanded")


def _waiting_tasks(record: Record, tasks: str, throttle: int | None) -> str:
    if "[" not in record.display_id:
        return ""
    return f"{tasks}%{throttle}" if throttle and "%" not in tasks else tasks


def _suspended_seconds(job: dict[str, Any], record: Record) -> int:
    """Returns the time for which a job was suspended. The controller gives only the time for which it ran."""
    if not record.start:
        return 0
    changed_at = _moment(job, "suspend_time")  # the last suspension or resumption
    if not changed_at:
        return 0
    until = max(record.seen_at, changed_at) if record.state == "SUSPENDED" else changed_at
    ran_seconds = number_at(job, "pre_sus_time") or 0
    return max(until - record.start - ran_seconds, 0)


def _time_limit(minutes: int | None) -> int | None:
    return minutes * 60 if minutes and minutes < 2**31 else None


def _requested_tres(job: dict[str, Any]) -> str:
    """Returns the TRES asked for, with the GPUs added at sites that record no GPU TRES."""
    tres = text_at(job, "tres_req_str")
    if gres.gpus(tres, ""):
        return tres
    multipliers = {
        "tres_per_job": 1,
        "tres_per_node": number_at(job, "node_count") or 1,
        "tres_per_task": number_at(job, "tasks") or 1,
    }
    for field, multiplier in multipliers.items():
        if requests := GPU_REQUEST.findall(text_at(job, field)):
            added = [f"gres/{name}={int(count or 1) * multiplier}" for name, count in requests]
            return ",".join(filter(None, [tres, *added]))
    return tres


def _display_id(
    array_id: int | None, task_id: int | None, waiting_tasks: str, het_id: int | None, het_offset: int | None
) -> str:
    """Returns the id of an array task or a heterogeneous component, and "" for a plain job."""
    if array_id and task_id is not None:
        return f"{array_id}_{task_id}"
    if array_id and waiting_tasks:
        return arrays.waiting_id(array_id, waiting_tasks)
    if het_id:
        return f"{het_id}+{het_offset or 0}"
    return ""


def _accounting_state(value: Any, has_ended: bool) -> str:
    """Returns the state as sacct would print it: ["PENDING", "REQUEUED"] is a run that a requeue ended."""
    state = _state(value)
    if state == "PENDING" and has_ended and isinstance(value, list):
        for flag in FINAL_FLAGS:
            if flag in value:
                return flag
    return state


def _controller_state(value: Any, record: Record) -> str:
    """Returns the job's state. Before v0.0.40, a passing flag hides the state beneath it."""
    state = _state(value)
    is_being_requeued = state in ENDING and (record.start or 0) < record.submit
    if is_being_requeued or state == "REQUEUED" or state in WAITING:
        return "PENDING"
    if state == "RESIZING":
        return "RUNNING"
    return state


def _state(value: Any) -> str:
    """Returns the state in a word or a list. In a list, the state comes before its flags."""
    written = value if isinstance(value, list) else [value]
    words = [values.state(text_at(word)) for word in written]
    for word in words:
        if word not in ENDING:
            return word
    return words[0] if words else ""


def _exit_code(value: Any) -> str:
    """Returns "code:signal", as sacct writes it."""
    if isinstance(value, dict) and "number" not in value:
        code = number_at(value, "return_code") or 0
        signal = number_at(value, "signal", "id") or number_at(value, "signal", "signal_id") or 0
        return f"{code}:{signal}"
    wait_status = number_at(value)
    if wait_status is None:
        return ""
    code = (wait_status >> 8) & 0xFF
    signal = wait_status & 0x7F
    return f"{code}:{signal}"


def _tres(items: list[Any]) -> str:
    """Returns a list of TRES as sacct writes it."""
    counts = {}
    for item in items:
        name_parts = [text_at(item, "type"), text_at(item, "name")]
        counts["/".join(filter(None, name_parts))] = number_at(item, "count")
    written = []
    for name, count in counts.items():
        if count:
            unit = "M" if name == "mem" else ""
            written.append(f"{name}={count}{unit}")
    return ",".join(sorted(written))


def _cpu_seconds(job_or_step: Any) -> float:
    total = _at(job_or_step, "time", "total")
    seconds = number_at(total, "seconds") or 0
    microseconds = number_at(total, "microseconds") or 0
    return seconds + microseconds / 1e6


def _peak_memory(step: Any) -> int:
    """Returns bytes. Slurm files what a step used under "requested"."""
    used = list_at(step, "tres", "requested", "total") + list_at(step, "tres", "requested", "max")
    sizes = [number_at(item, "count") or 0 for item in used if text_at(item, "type") == "mem"]
    return max(sizes, default=0)


def _at(parent: Any, *path: str) -> Any:
    """Returns the value at a path of keys, or None if the JSON has another shape."""
    value = parent
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def list_at(parent: Any, *path: str) -> list[Any]:
    value = _at(parent, *path)
    return value if isinstance(value, list) else []


def text_at(parent: Any, *path: str) -> str:
    value = _at(parent, *path)
    if value is None or value == "":  # most of a waiting job's fields
        return ""
    if isinstance(value, bool):  # old versions turn a name such as "true" or "12345" into that type
        return str(value).lower()
    if isinstance(value, (str, int, float)):
        return values.text(str(value)).strip()
    return ""


def number_at(parent: Any, *path: str) -> int | None:
    """Returns a number that is bare, quoted or wrapped as {"set": true, "number": 3}. None if unset or infinite."""
    value = _at(parent, *path)
    if value is None:
        return None
    if isinstance(value, dict):
        if not value.get("set", True) or value.get("infinite"):
            return None
        value = value.get("number")
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
        value = int(value)
    if isinstance(value, (int, float)) and 0 <= value < values.TOO_LARGE_NUMBER and value not in values.UNSET_NUMBERS:
        return int(value)
    return None


def _moment(parent: Any, *path: str) -> int | None:
    """Returns epoch seconds, or None if the time is unset."""
    written = _at(parent, *path)
    seconds = number_at(written)
    if seconds is None and isinstance(written, str) and written.lower() not in values.NOTHING:
        raise ValueError(f"its {'.'.join(path)}, {written[:40]!r}, is not in epoch seconds")
    return seconds or None
