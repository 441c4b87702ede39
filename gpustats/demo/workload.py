"""Which jobs run when, as a function of time alone.

The devices are dealt into lanes, and each lane's time into blocks. A block is filled from its own seed, so any
stretch of the past or future can be worked out without simulating what came before it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random

from gpustats.demo.hardware import NODES, Device
from gpustats.demo.run import Kind, Run

HOUR = 3600
LONGEST_WAIT_SECONDS = 2 * HOUR
FIRST_JOB_ID = 1_000_000
IDS_PER_HOUR = 200
IDS_WRAP_HOURS = 40_000
ARRAY_WAVES = 3  # tasks that each device runs in turn
ACCOUNTS = ("nlp", "vision", "genomics", "climate", "chemistry", "robotics")
NAMES = ("train", "finetune", "pretrain", "eval", "simulate", "embed", "distill")
SUBJECTS = ("base", "large", "ablation", "baseline", "v2", "v3", "fold1", "bf16")
NAME_BY_KIND = {Kind.SHARED: "jupyter", Kind.SHORT: "smoke-test", Kind.ARRAY: "sweep"}
CARELESS_KINDS = (Kind.NEVER_USED, Kind.IDLE_START, Kind.IDLE_END, Kind.STALLS)
USER_BY_HABIT = {  # each kind of waste comes mostly from one user, as on a real cluster
    Kind.NEVER_USED: 7,
    Kind.UNUSED_GPUS: 3,
    Kind.IDLE_START: 10,
    Kind.IDLE_END: 14,
    Kind.STALLS: 2,
    Kind.IMBALANCE: 1,
    Kind.OVERSIZED: 5,
}


@dataclass(frozen=True)
class Lane:
    devices: tuple[Device, ...]
    opener: Kind = Kind.HEALTHY  # starts every block, so that each kind is sure to appear
    period: int = 8 * HOUR  # of a block
    pause: int = 900  # mean seconds that the devices stay free between jobs
    has_backlog: bool = False  # the opener fills its block, and the next one is already waiting


def _lanes() -> tuple[Lane, ...]:
    on = {node.name: node.devices() for node in NODES}
    return (
        Lane(on["gpu01"] + on["gpu02"], period=16 * HOUR, pause=300),
        Lane(on["gpu03"], Kind.UNUSED_GPUS),
        Lane(on["gpu04"], Kind.HARDWARE_ERROR),
        Lane(on["gpu05"], Kind.IMBALANCE),
        Lane(on["gpu06"][:4], Kind.STALLS),
        Lane(on["gpu06"][4:], Kind.REQUEUED),
        Lane(on["gpu07"][:2], Kind.NEVER_USED),
        Lane(on["gpu07"][2:4], Kind.IDLE_START),
        Lane(on["gpu07"][4:6], Kind.IDLE_END),
        Lane(on["gpu07"][6:7], Kind.OVERSIZED),
        Lane(on["gpu07"][7:], Kind.SHORT, period=HOUR // 3, pause=240),
        Lane(on["gpu08"][:4], Kind.LOW_COVERAGE),
        Lane(on["gpu08"][4:], Kind.ARRAY),
        *(Lane((device,), pause=HOUR) for device in on["mig01"]),
        *(Lane((device,), Kind.SHARED, pause=HOUR) for device in on["viz01"][:3] * 3),
        *(Lane((device,), pause=2 * HOUR) for device in on["viz01"][3:6]),
        Lane(on["viz01"][6:], Kind.ARRAY, period=4 * HOUR, has_backlog=True),
        Lane(on["gpu09"], period=16 * HOUR, pause=300),
        Lane(on["dev01"][:2], pause=HOUR),
        Lane(on["dev01"][2:], pause=2 * HOUR),
        Lane(on["old01"][:1], Kind.UNLUCKY, pause=2 * HOUR),
        Lane(on["old01"][1:4], pause=HOUR),
        Lane(on["old01"][4:], Kind.UNLUCKY, pause=300),
        Lane(on["old02"], Kind.CRASHING, period=2 * HOUR // 3, pause=8 * HOUR),
        Lane(on["old03"], Kind.UNLUCKY, pause=HOUR),
    )


LANES = _lanes()
LONGEST_STAY_SECONDS = LONGEST_WAIT_SECONDS + max(lane.period for lane in LANES)


def runs_between(start: float, end: float) -> list[Run]:
    """Returns the runs that wait or run at some moment of the range, in order of job id."""
    hours = range(int(start - LONGEST_STAY_SECONDS) // HOUR, int(end) // HOUR + 1)
    runs = []
    for hour in hours:
        runs += [run for run in _submitted_in(hour) if run.submit <= end and run.end > start]
    return runs


def example_run(now: float) -> Run:
    """Returns a well measured, running job to show a newcomer."""
    unreliable = {lane.devices[0].node for lane in LANES if lane.opener is Kind.LOW_COVERAGE}
    measured = {node for node in NODES if node.has_hooks and not (node.exporter_crashes or node.faults)} - unreliable
    candidates = [run for run in runs_between(now, now) if run.start <= now and run.nodes[0] in measured]

    def preference(run: Run) -> tuple[bool, bool, int]:
        is_far_from_ends = run.start + 600 < now < run.end - 1200
        return is_far_from_ends, run.kind is Kind.HEALTHY, len(run.devices)

    return max(candidates, key=preference)


@lru_cache(maxsize=512)
def _submitted_in(hour: int) -> list[Run]:
    """Returns the runs of the jobs that were first submitted in an hour, with their ids."""
    runs = []
    for lane_number in range(len(LANES)):
        first_block = _block_at(lane_number, hour * HOUR)
        last_block = _block_at(lane_number, (hour + 1) * HOUR + LONGEST_WAIT_SECONDS)
        for block in range(first_block, last_block + 1):
            runs += [run for run in _block(lane_number, block) if run.first_submit // HOUR == hour]
    runs.sort(key=lambda run: (run.first_submit, run.seed, run.task, run.restarts))
    return _with_ids(runs, first_id_of(hour))


def first_id_of(hour: int) -> int:
    return FIRST_JOB_ID + hour % IDS_WRAP_HOURS * IDS_PER_HOUR


def _with_ids(runs: list[Run], first_id: int) -> list[Run]:
    """Numbers the jobs in order. An array takes the id of its last task, as in Slurm."""
    job_ids: dict[tuple[int, int | None], int] = {}
    last_id_by_seed = {}
    for run in runs:
        last_id_by_seed[run.seed] = job_ids.setdefault((run.seed, run.task), first_id + len(job_ids))
    numbered = []
    for run in runs:
        array_id = 0 if run.task is None else last_id_by_seed[run.seed]
        numbered.append(replace(run, job_id=job_ids[run.seed, run.task], array_id=array_id))
    return numbered


def _offset(lane_number: int) -> int:
    return lane_number * 11_003  # keeps the lanes' blocks from ending together


def _block_at(lane_number: int, time: int) -> int:
    return (time - _offset(lane_number)) // LANES[lane_number].period


@lru_cache(maxsize=2048)
def _block(lane_number: int, block: int) -> list[Run]:
    """Returns a block's runs: the lane's opener, and then ordinary jobs."""
    lane = LANES[lane_number]
    rng = Random(f"{lane_number}/{block}")
    start = _offset(lane_number) + block * lane.period
    if lane.has_backlog:
        runs = _submit(rng, lane.opener, lane.devices, start, start + lane.period)
        submit = start - LONGEST_WAIT_SECONDS
        return [replace(run, first_submit=submit, submit=submit) for run in runs]
    middle = start + int(lane.period * rng.uniform(0.22, 0.42))
    opening = _submit(rng, lane.opener, lane.devices, start + rng.randint(20, 60), middle)
    return [*opening, *_fill(rng, lane, lane.devices, middle, start + lane.period)]


def _fill(rng: Random, lane: Lane, devices: tuple[Device, ...], start: int, end: int) -> Iterator[Run]:
    """Fills the time with jobs and pauses. Now and then, each half of the devices is filled apart."""
    while True:
        start += 20 + int(rng.expovariate(1 / lane.pause))
        if start >= end - 300:
            return
        stop = min(end, start + int(lane.period * rng.uniform(0.08, 0.6)))
        half = len(devices) // 2
        if half and rng.random() < 0.35:
            yield from _fill(rng, lane, devices[:half], start, stop)
            yield from _fill(rng, lane, devices[half:], start, stop)
        else:
            yield from _submit(rng, _ordinary_kind(rng, lane, stop - start), devices, start, stop)
        start = stop


def _ordinary_kind(rng: Random, lane: Lane, seconds: int) -> Kind:
    if lane.opener in (Kind.SHARED, Kind.SHORT, Kind.UNLUCKY, Kind.CRASHING):
        return lane.opener
    if seconds > 1.5 * HOUR and rng.random() < 0.08:
        return rng.choice(CARELESS_KINDS)
    return Kind.HEALTHY


def _submit(rng: Random, kind: Kind, devices: tuple[Device, ...], start: int, end: int) -> list[Run]:
    run = _draw(rng, kind, devices, start, end)
    if kind is Kind.ARRAY:
        return list(_tasks(rng, run))
    if kind is Kind.REQUEUED:
        cut = int(run.during(rng.uniform(0.3, 0.5)))
        # While it waits again, its user moves it to another account.
        next_account = ACCOUNTS[(ACCOUNTS.index(run.account) + 1) % len(ACCOUNTS)]
        again = replace(run, submit=cut, start=cut + rng.randint(600, 1200), restarts=1, account=next_account)
        return [replace(run, end=cut, final_state="REQUEUED"), again]
    return [run]


def _tasks(rng: Random, array: Run) -> Iterator[Run]:
    length = (array.end - array.start) // ARRAY_WAVES
    for task in range(ARRAY_WAVES * len(array.devices)):
        wave, position = divmod(task, len(array.devices))
        start = array.start + wave * length
        end = start + length - rng.randint(20, 300)
        yield replace(array, task=task, devices=(array.devices[position],), start=start, end=end)


def _draw(rng: Random, kind: Kind, devices: tuple[Device, ...], start: int, end: int) -> Run:
    """Makes up the rest of a run whose place and time are settled."""
    user = draw_user(rng, kind)
    wait_seconds = 1 + int(rng.expovariate(1 / (600 * len(devices))))
    submit = start - min(wait_seconds, LONGEST_WAIT_SECONDS)
    limit_minutes = draw_limit_minutes(rng, end - start)
    state = draw_state(rng)
    if kind is Kind.IDLE_END:  # it hangs until Slurm ends it
        state = "TIMEOUT"
        limit_minutes = math.ceil((end - start) / 60) - 1
    if kind in (Kind.HARDWARE_ERROR, Kind.CRASHING):
        state = "FAILED"
    is_cpu_bound = kind in (Kind.STALLS, Kind.NEVER_USED)
    return Run(
        kind=kind,
        seed=rng.getrandbits(48),
        devices=devices,
        user=user_name(user),
        account=account_of(user),
        qos=qos_of(kind, limit_minutes),
        name=NAME_BY_KIND.get(kind) or draw_name(rng),
        first_submit=submit,
        submit=submit,
        start=start,
        end=end,
        limit_minutes=limit_minutes,
        final_state=state,
        cpu_use=rng.uniform(0.85, 0.98) if is_cpu_bound else rng.uniform(0.15, 0.8),
        memory_use=rng.uniform(0.1, 0.85),
    )


def draw_limit_minutes(rng: Random, run_seconds: int) -> int:
    minutes = math.ceil(run_seconds / 60)
    limit_hours = int(minutes * rng.uniform(1.1, 2.5)) // 60 + 1
    return limit_hours * 60


def draw_state(rng: Random) -> str:
    return rng.choices(("COMPLETED", "FAILED", "CANCELLED"), weights=(90, 5, 5))[0]


def draw_name(rng: Random) -> str:
    return f"{rng.choice(NAMES)}-{rng.choice(SUBJECTS)}"


def user_name(user_number: int) -> str:
    return f"user{user_number:02}"


def account_of(user_number: int) -> str:
    return ACCOUNTS[(user_number - 1) % len(ACCOUNTS)]


def draw_user(rng: Random, kind: Kind) -> int:
    if kind in USER_BY_HABIT and rng.random() < 0.7:
        return USER_BY_HABIT[kind]
    return int(rng.triangular(1, 19, 1))


def qos_of(kind: Kind, limit_minutes: int) -> str:
    if kind is Kind.SHORT:
        return "debug"
    return "long" if limit_minutes > 8 * 60 else "normal"
