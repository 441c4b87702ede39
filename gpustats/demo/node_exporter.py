"""A few of the series that a node's node_exporter would publish. Counters start again each UTC day."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpustats.demo.behaviour import checkpointing, waiting_for_data
from gpustats.demo.hardware import CLUSTER, Node
from gpustats.demo.run import Kind, Run
from gpustats.demo.series import SCRAPE_SECONDS, Floats, Series, noise, scrape_times, scraped

MIB = 2**20
SCRATCH_BYTES = 3.5e12
NFS_REQUEST_BYTES = MIB / 4

# Some labels, and the values of each metric that has them.
Labelled = tuple[dict[str, str], dict[str, Floats]]


@dataclass(frozen=True)
class HostLoad:
    """What the node is doing at each scrape."""

    cores: Floats
    memory_mib: Floats
    read_bytes_per_second: Floats
    written_bytes_per_second: Floats


def publish(node: Node, runs: list[Run], day: int) -> Iterator[Series]:
    target = {"cluster": CLUSTER, "instance": f"{node.name}:9100", "job": "node_exporter"}
    times = scrape_times(target["instance"], day)
    load = _host_load(node, runs, times)
    always = np.ones(len(times), dtype=np.bool_)
    for labels, metrics in [*_host_metrics(node, load), *_nfs_metrics(load)]:
        yield from scraped(target | labels, times, metrics, always)


def _host_load(node: Node, runs: list[Run], times: Floats) -> HostLoad:
    """Adds the runs' loads to that of a node at rest."""
    cores = np.full(len(times), 0.2)
    memory_mib = np.full(len(times), 6000.0)
    read = np.full(len(times), 0.1 * MIB)
    written = np.full(len(times), 0.02 * MIB)
    for run in runs:
        is_running = (times >= run.start) & (times < run.end)
        is_starved = waiting_for_data(run, times) & (run.kind is Kind.STALLS)
        wobble = noise(f"host/{run.job_id}", times)
        ramp_up = np.clip((times - run.start) / 600, 0, 1)
        cores += is_running * run.cores_on(node) * run.cpu_use * (1 + 0.08 * wobble)
        memory_mib += is_running * run.memory_mib_on(node) * run.memory_use * ramp_up
        read += is_running * (run.cores_on(node) * 0.6 + 700 * is_starved) * MIB * (1 + 0.3 * wobble)
        written += (is_running & checkpointing(run, times)) * run.cores_on(node) * 8 * MIB
    return HostLoad(cores, memory_mib, read, written)


def _host_metrics(node: Node, load: HostLoad) -> Iterator[Labelled]:
    def constant(value: float) -> Floats:
        return np.full(len(load.cores), float(value))

    memory_bytes = constant(node.memory_gib * 1024 * MIB)
    host = {
        "up": constant(1),
        "node_load1": load.cores.round(2),
        "node_memory_MemTotal_bytes": memory_bytes,
        "node_memory_MemAvailable_bytes": memory_bytes - load.memory_mib.round() * MIB,
    }
    yield {}, host

    # One core stands for the node's mean: a series per core would outnumber all the GPUs' series.
    busy = np.minimum(load.cores / node.cores, 1)
    yield {"cpu": "0", "mode": "user"}, {"node_cpu_seconds_total": _counter(busy)}
    yield {"cpu": "0", "mode": "idle"}, {"node_cpu_seconds_total": _counter(1 - busy)}

    scratch = {"device": "/dev/nvme0n1", "fstype": "xfs", "mountpoint": "/scratch"}
    yield scratch, {"node_filesystem_size_bytes": constant(SCRATCH_BYTES)}
    yield scratch, {"node_filesystem_avail_bytes": constant(SCRATCH_BYTES * node.scratch_free)}


def _nfs_metrics(load: HostLoad) -> Iterator[Labelled]:
    mount = {"export": "storage:/data", "mountaddr": "192.0.2.10", "protocol": "tcp"}
    rates = {"read": load.read_bytes_per_second, "write": load.written_bytes_per_second}
    latency_seconds = 0.0008 + (rates["read"] + rates["write"]) / MIB * 2e-5
    for operation, rate in rates.items():
        requests = rate / NFS_REQUEST_BYTES
        operations = {
            "node_mountstats_nfs_operations_requests_total": _counter(requests).round(),
            "node_mountstats_nfs_operations_request_time_seconds_total": _counter(requests * latency_seconds),
        }
        yield mount | {"operation": operation.upper()}, operations
        yield mount, {f"node_mountstats_nfs_{operation}_bytes_total": _counter(rate).round()}
        yield mount, {f"node_mountstats_nfs_total_{operation}_bytes_total": _counter(rate).round()}


def _counter(per_second: Floats) -> Floats:
    return (np.cumsum(per_second) - float(per_second[0])) * SCRAPE_SECONDS
