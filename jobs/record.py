"""One run as a source describes it, and the tally of what could not be read."""

from dataclasses import dataclass, field
from enum import IntEnum, auto

from jobs import details, hostlist, plausible, values

LOST = "UNKNOWN"  # Slurm stopped speaking of it; its end is the last word that it was there
WAITING = frozenset({"PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
ACTIVE = frozenset({"RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING"})
ENDING = frozenset({"COMPLETING", "STAGE_OUT"})
MAX_SHOWN_MESSAGES = 20
MAX_REJECTIONS = 1000
MAX_JOB_NAME_CHARACTERS = 1024
MAX_CPUS = 2**31 - 1  # what the column holds


class Stage(IntEnum):
    """How far a run has come. A lost run stays where Slurm last saw it."""

    WAITING = auto()
    RUNNING = auto()
    ENDING = auto()
    OVER = auto()


@dataclass(slots=True)
class Record:
    """The fields of `Run`. Empty text, None and no suspension also stand for what the source does not say."""

    cluster: str = ""
    job_id: str = ""
    submit: int = 0
    display_id: str = ""
    name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
    state: str = ""
    exit_code: str = ""
    nodes: str = ""
    alloc_tres: str = ""
    req_tres: str = ""
    gres_detail: str = ""
    start: int | None = None
    end: int | None = None
    seen_at: int = 0
    suspended_seconds: int = 0
    cpus: int | None = None
    cpu_seconds: float | None = None
    requested_memory: int | None = None
    peak_memory: int | None = None
    is_accounted: bool = True
    utc_offset: int | None = None
    guessed_times: str = ""
    time_limit: int | None = None
    is_runaway: bool = False
    lacks_submit: bool = False
    eligible: int | None = None
    reason: str = ""
    reason_note: str = ""
    reason_at: int | None = None
    expected_start: int | None = None
    suspension_changed_at: int | None = None
    waiting_tasks: str = ""
    submit_line: str = ""
    is_batch: bool | None = None
    work_dir: str = ""
    stdout: str = ""
    stderr: str = ""

    def settle(self, elapsed: int | None) -> "Record":
        """Evens out the sources' habits, or raises ValueError. `seen_at` stays 0 if the record does not show it."""
        plausible.check_duration("elapsed", elapsed)
        plausible.check_duration("suspended", self.suspended_seconds)
        # Any user can choose a long name, so it must not keep a job out of the bill.
        self.name = self.name[:MAX_JOB_NAME_CHARACTERS]
        has_no_nodes = self.nodes.lower() in ("none assigned", "none", "(null)")
        if has_no_nodes:
            self.nodes = ""
        hostlist.check(self.nodes)
        self.lacks_submit = not self.submit
        self.submit = self.submit or self.start or self.end or 0
        if not self.submit:
            raise ValueError("it has no submit, start or end time")
        self._settle_start(elapsed, has_no_nodes)
        self._settle_end(elapsed)
        plausible.check(self)
        details.settle(self, is_waiting=self.stage == Stage.WAITING)
        self.display_id = self.display_id or self.job_id
        counts = values.tres(self.alloc_tres or self.req_tres)
        self.cpus = min(counts.get("cpu") or self.cpus or 0, MAX_CPUS) or None
        self.requested_memory = counts.get("mem") or values.tres(self.req_tres).get("mem") or self.requested_memory
        return self

    def _settle_start(self, elapsed: int | None, has_no_nodes: bool) -> None:
        """Clears the start of a run that has not begun. Slurm may give an expected one, or the time of cancelling."""
        held_nothing = not self.nodes and not self.alloc_tres and (has_no_nodes or self.start == self.end)
        if self.state in WAITING or held_nothing:
            self.start = None
            self.nodes = self.alloc_tres = self.gres_detail = ""
        elif self.start is None and (self.state in ACTIVE or (elapsed and self.alloc_tres)):
            raise ValueError("it ran, but has no start time")

    def _settle_end(self, elapsed: int | None) -> None:
        """Sets `end` and `seen_at`. Where the source gives no end, the elapsed time shows how far the run came."""
        reached = None
        if self.start and elapsed is not None:
            reached = self.start + elapsed + self.suspended_seconds

        if self.state in WAITING or self.state in ACTIVE or (not self.state and self.end is None):
            self.end = None
            self.exit_code = ""
            self.seen_at = self.seen_at or reached or 0
            return

        end = self.end or (reached if self.start else self.submit)
        if end is None:
            raise ValueError(f"it is {self.state}, but has no end time")
        if self.start and end < self.start:
            raise ValueError("it ends before it starts")
        self.end = self.seen_at = end
        if self.state == "FAILED" and self.exit_code == "0:0":  # v0.0.38's accounting says so of every job
            self.exit_code = ""
        self.suspended_seconds = min(self.suspended_seconds, end - (self.start or end))

    @property
    def latest(self) -> int:
        """The latest time that the record shows."""
        return max(self.submit, self.start or 0, self.seen_at)

    @property
    def stage(self) -> Stage:
        if self.end is None or self.state == LOST:
            return Stage.WAITING if self.start is None else Stage.RUNNING
        return Stage.ENDING if self.state in ENDING else Stage.OVER


@dataclass(frozen=True)
class Rejection:
    """A record that names its job, but could not be read."""

    job_id: str  # raw
    cluster: str  # "" if the record names none
    reason: str


@dataclass
class Report:
    """Counts every bad row, and keeps the first few."""

    bad: int = 0
    steps: int = 0
    runaways: int = 0
    faults: list[str] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)  # the first MAX_REJECTIONS
    notes: list[str] = field(default_factory=list)
    failure: str = ""  # why the file needs making again, although some of it could be read

    def reject(self, where: str, why: object, job_id: str = "", cluster: str = "") -> None:
        self.bad += 1
        if job_id and len(self.rejections) < MAX_REJECTIONS:
            self.rejections.append(Rejection(job_id, cluster[:100], str(why)))
        if len(self.faults) < MAX_SHOWN_MESSAGES:
            self.faults.append(f"{where}: {why}")

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_SHOWN_MESSAGES and text not in self.notes:
            self.notes.append(text)
