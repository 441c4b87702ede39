"""A few of the series that a node's node_exporter would publish. Counters start again each UTC day."""

from collections.abc import Iterator

import numpy as np

from gpustats.demo.behaviour import checkpointing, waiting_for_data
from gpustats.demo.hardware import CLUSTER, Node
from gpustats.demo.run import Kind, Run
from gpustats.demo.series import SCRAPE_SECONDS, Floats, Series, noise, scrape_times, scraped

MIB = 2**20
SCRATCH_BYTES = 3.5e12


def publish(node: Node, runs: list[Run], day: int) -> Iterator[Series]:
    target = {"cluster": CLUSTER, "instance": f"{node.name}:9100", "job": "node_exporter"}
    times = scrape_times(target["instance"], day)
    for labels, metrics in _metrics(node, runs, times):
        yield from scraped(target | labels, times, metrics, np.ones(len(times), dtype=np.bool_))


def _metrics(node: Node, runs: list[Run], times: Floats) -> Iterator[tuple[dict[str, str], dict[str, Floats]]]:
    one = np.ones(len(times))
    cores, memory_mib, read, written = 0.2 * one, 6000 * one, 0.1 * MIB * one, 0.02 * MIB * one
    for run in runs:
        active = ((times >= run.start) & (times < run.end)) * one
        wobble = noise(f"host/{run.job_id}", times)
        starved = waiting_for_data(run, times) & (run.kind is Kind.STALLS)
        cores += active * run.cores_on(node) * run.cpu_use * (1 + 0.08 * wobble)
        memory_mib += active * run.memory_mib_on(node) * run.memory_use * np.clip((times - run.start) / 600, 0, 1)
        read += active * (run.cores_on(node) * 0.6 + 700 * starved) * MIB * (1 + 0.3 * wobble)
        written += active * checkpointing(run, times) * run.cores_on(node) * 8 * MIB

    total = node.memory_gib * 1024 * MIB * one
    host = {
        "up": one,
        "node_load1": cores.round(2),
        "node_memory_MemTotal_bytes": total,
        "node_memory_MemAvailable_bytes": total - memory_mib.round() * MIB,
    }
    yield {}, host

    # One core stands for the node's mean: a series per core would outnumber all the GPUs' series.
    used = np.minimum(cores / node.cores, 1)
    for mode, part in (("user", used), ("idle", 1 - used)):
        yield {"cpu": "0", "mode": mode}, {"node_cpu_seconds_total": _counter(part)}

    scratch = {"device": "/dev/nvme0n1", "fstype": "xfs", "mountpoint": "/scratch"}
    yield scratch, {"node_filesystem_size_bytes": SCRATCH_BYTES * one}
    yield scratch, {"node_filesystem_avail_bytes": SCRATCH_BYTES * node.scratch_free * one}

    mount = {"export": "storage:/data", "mountaddr": "192.0.2.10", "protocol": "tcp"}
    latency = 0.0008 + (read + written) / MIB * 2e-5
    for operation, rate in (("read", read), ("write", written)):
        requests = rate / (MIB / 4)
        operations = {
            "node_mountstats_nfs_operations_requests_total": _counter(requests).round(),
            "node_mountstats_nfs_operations_request_time_seconds_total": _counter(requests * latency),
        }
        yield mount | {"operation": operation.upper()}, operations
        yield mount, {f"node_mountstats_nfs_{operation}_bytes_total": _counter(rate).round()}
        yield mount, {f"node_mountstats_nfs_total_{operation}_bytes_total": _counter(rate).round()}


def _counter(per_second: Floats) -> Floats:
    return (np.cumsum(per_second) - float(per_second[0])) * SCRAPE_SECONDS
