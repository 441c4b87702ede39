"""The months before the demo's samples begin, of which only Slurm's records are left.

Jobs queue for their GPUs here, so their waits follow from the demand. They are fewer and longer than those of
`workload.py`, so that months of them load in seconds.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from gpustats.demo import workload
from gpustats.demo.hardware import CLUSTER, NODES, Device
from gpustats.demo.run import Kind
from gpustats.demo.series import DAY
from gpustats.demo.workload import HOUR
from jobs.record import Record

LONGEST_RUN_HOURS = 47
WEEKEND_DEMAND = 0.4  # of a working day's
SATURDAY = 2  # the epoch began on a Thursday


@dataclass(frozen=True)
class Demand:
    """The jobs that ask for one GRES type."""

    gres: str
    jobs_a_day: int
    usual_hours: float
    sizes: tuple[int, ...] = (1,)  # GPUs, each as likely as the next


DEMANDS = (
    Demand("h100", jobs_a_day=18, usual_hours=8, sizes=(1, 1, 1, 2, 2, 4)),  # more than fits on a busy day
    Demand("a100", jobs_a_day=16, usual_hours=10, sizes=(1, 1, 2, 2, 4, 4)),
    Demand("3g.40gb", jobs_a_day=3, usual_hours=8),
    Demand("1g.10gb", jobs_a_day=4, usual_hours=6),
    Demand("l4", jobs_a_day=6, usual_hours=6),
    Demand("l40s", jobs_a_day=4, usual_hours=4, sizes=(1, 1, 2)),
)


class Request(NamedTuple):
    eligible: int  # first, since the queue is in this order
    submit: int
    gres: str
    gpus: int
    seconds: int


def records(start: int, until: int) -> Iterator[Record]:
    """Yields the jobs from the midnight `start`, which all leave their GPUs before the workload of `until` has them."""
    free_from = {device: start for node in NODES for device in node.devices()}
    free_until = dict.fromkeys(free_from, until)
    for run in workload.runs_between(until, until):
        for device in run.devices:
            free_until[device] = min(free_until[device], run.start)
    devices_by_gres = {demand.gres: _by_node(demand.gres) for demand in DEMANDS}

    rng = Random(start)
    submitted_by_hour: Counter[int] = Counter()
    for request in sorted(_requests(rng, start, until)):
        devices = _soonest_free(devices_by_gres[request.gres], request.gpus, free_from)
        begin = max(request.eligible, *(free_from[device] for device in devices)) + rng.randint(1, 30)
        end = min(begin + request.seconds, *(free_until[device] for device in devices))
        if end <= begin:
            continue
        free_from |= dict.fromkeys(devices, end)
        hour = request.submit // HOUR
        submitted_by_hour[hour] += 1
        job_id = workload.first_id_of(hour + 1) - submitted_by_hour[hour]  # the workload counts up from the other end
        yield _record(rng, job_id, request, devices, begin, end)


def _by_node(gres: str) -> list[list[Device]]:
    on_each_node = [
        [device for device in node.devices() if device.gres == gres] for node in NODES if not node.drain_reason
    ]
    return [devices for devices in on_each_node if devices]


def _requests(rng: Random, start: int, until: int) -> Iterator[Request]:
    """Yields what people ask for, mostly in the afternoons of working days."""
    for midnight in range(start, until, DAY):
        is_weekend = (midnight // DAY - SATURDAY) % 7 < 2
        busyness = rng.uniform(0.7, 1.3) * (WEEKEND_DEMAND if is_weekend else 1)
        for demand in DEMANDS:
            for _ in range(round(demand.jobs_a_day * busyness)):
                submit = midnight + int(rng.triangular(5, 24, 14) * HOUR)
                held_seconds = rng.randint(HOUR, 8 * HOUR) if rng.random() < 0.1 else 0  # by a dependency
                hours = min(demand.usual_hours * rng.lognormvariate(0, 0.7), LONGEST_RUN_HOURS)
                yield Request(submit + held_seconds, submit, demand.gres, rng.choice(demand.sizes), int(hours * HOUR))


def _soonest_free(nodes: list[list[Device]], count: int, free_from: dict[Device, int]) -> list[Device]:
    """Returns that many devices of one node."""
    offers = [sorted(devices, key=free_from.__getitem__)[:count] for devices in nodes if len(devices) >= count]
    return min(offers, key=lambda devices: free_from[devices[-1]])


def _record(rng: Random, job_id: int, request: Request, devices: list[Device], start: int, end: int) -> Record:
    node = devices[0].node
    node_fraction = sum(device.fraction for device in devices) / node.cards
    cores = max(1, int(node.cores * node_fraction))
    memory_gib = int(node.memory_gib * 0.9 * node_fraction)
    tres = f"cpu={cores},mem={memory_gib}G,node=1,gres/gpu={request.gpus},gres/gpu:{request.gres}={request.gpus}"
    limit_minutes = workload.draw_limit_minutes(rng, end - start)
    state = workload.draw_state(rng)
    user_number = workload.draw_user(rng, Kind.HEALTHY)
    return Record(
        cluster=CLUSTER,
        job_id=str(job_id),
        name=workload.draw_name(rng),
        user=workload.user_name(user_number),
        account=workload.account_of(user_number),
        partition=node.partition,
        qos=workload.qos_of(Kind.HEALTHY, limit_minutes),
        state=state,
        exit_code="1:0" if state == "FAILED" else "0:0",
        nodes=node.name,
        alloc_tres=tres,
        req_tres=tres,
        submit=request.submit,
        eligible=request.eligible,
        start=start,
        end=end,
        time_limit=limit_minutes * 60,
    ).settle(elapsed=end - start)
