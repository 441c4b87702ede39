"""What matching works with: runs, snapshots, and all that is known of one job."""

from dataclasses import dataclass, field

from gpustats.accounting.devices import is_address
from gpustats.accounting.measurements import HOUR, Measurement

ID_REUSED_AFTER = 14 * 24 * HOUR
EPILOG_GRACE_SECONDS = 60  # a reading outlives its job by one scrape, and the epilog takes a moment
ROUNDING_SECONDS = 1e-3  # times are whole milliseconds, held as floats
MAYBE_REQUEUED = frozenset({"PREEMPTED", "NODE_FAIL"})  # also the likeliest ways to miss an epilog
# After these the job may run on. UNKNOWN is a run that Slurm has lost, whose end is only when it was last seen.
REQUEUED = MAYBE_REQUEUED | {"UNKNOWN", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESIZING"}


@dataclass(frozen=True)
class Grant:
    """GPUs of one GRES type that Slurm gave a run."""

    kind: str
    devices: float
    cards: float | None  # None if the site has not said how much of a card one is


@dataclass(frozen=True)
class SlurmRun:
    id: int
    cluster: str
    user: str
    state: str
    submit: float
    start: float | None
    end: float | None
    seen_at: float  # Slurm's last word of it
    suspended: float
    nodes: list[str]
    grants: list[Grant]  # asked for, if it has not started
    clock_skew: float = 0  # seconds by which its samples come later than Slurm says

    @property
    def samples_from(self) -> float:
        """The earliest that its samples can start."""
        return (self.start or 0) + min(self.clock_skew, 0)

    @property
    def samples_until(self) -> float | None:
        """The latest that its samples can end; None while it runs."""
        return None if self.end is None else self.end + max(self.clock_skew, 0)

    @property
    def until(self) -> float:
        """Its end or, while it has none, Slurm's last word of it."""
        end = self.seen_at if self.end is None else self.end
        return max(end, self.start or 0)


@dataclass(frozen=True)
class Snapshot:
    """A row that the original dashboard wrote."""

    first_seen: float
    last_seen: float
    is_complete: bool
    gpu_count: int
    sample_count: int
    avg_utilization: float
    min_utilization: float
    max_utilization: float
    avg_memory: float
    max_memory: float


@dataclass
class Match:
    """All that is known of one job."""

    label: str = ""
    runs: list[SlurmRun] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    snapshot: Snapshot | None = None

    @property
    def started(self) -> list[SlurmRun]:
        return [run for run in self.runs if run.start is not None]

    @property
    def extent(self) -> tuple[float, float]:
        """The job's start and end, by all that is known."""
        current = [measurement for measurement in self.measurements if not measurement.is_stale]
        periods = [(measurement.first, measurement.last) for measurement in current]
        periods += [(run.start or 0, run.until) for run in self.started]
        if self.snapshot:
            periods.append((self.snapshot.first_seen, self.snapshot.last_seen))
        if not periods:  # it never started
            periods = [(run.submit, run.until) for run in self.runs]
        return min(start for start, _ in periods), max(end for _, end in periods)

    @property
    def counted(self) -> list[Measurement]:
        """The measurements that the job's figures rest on."""
        since = self.snapshot.last_seen if self.snapshot else 0
        return [
            measurement for measurement in self.measurements if not measurement.is_stale and measurement.last > since
        ]


@dataclass(frozen=True)
class Clusters:
    """The names known on each side, which tell clusters apart where they use the same node names."""

    nodes: frozenset[tuple[str, str]]  # cluster label, name in lower case
    slurm: frozenset[str]


def is_name(node: str) -> bool:
    return not is_address(node) and node != "localhost"


def seconds_between(run: SlurmRun, measurement: Measurement) -> float:
    """Returns the seconds between the two, which is negative by as much as they overlap."""
    end = run.samples_until or run.seen_at + ID_REUSED_AFTER  # a running job outlasts Slurm's last word
    return max(run.samples_from, measurement.first) - min(end, measurement.last)
