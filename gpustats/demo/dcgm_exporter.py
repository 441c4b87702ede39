"""The series that a node's dcgm-exporter would publish."""

import uuid
from collections.abc import Iterator

import numpy as np

from gpustats.demo import faults
from gpustats.demo.behaviour import Load, exporter_crashed, exporter_down, load
from gpustats.demo.hardware import CLUSTER, Device, Node
from gpustats.demo.run import Run
from gpustats.demo.series import Floats, Mask, Series, noise, scrape_times, scraped

SCRAPES_PER_COUNTER_SAMPLE = 8  # they hardly move, and at every scrape they would slow the demo's start by a third


def publish(node: Node, runs: list[Run], day: int) -> Iterator[Series]:
    target = {"cluster": CLUSTER, "instance": f"{node.name}:9400", "job": "dcgm_exporter"}
    times = scrape_times(target["instance"], day)
    up = np.ones(len(times), dtype=np.bool_)
    if node.exporter_crashes:
        up &= ~exporter_crashed(times)
    for run in runs:
        up &= ~exporter_down(run, times)
    yield from scraped(target, times, {"up": up.astype(np.float64)}, np.ones_like(up))
    for index in range(node.cards):
        reports = up & ~faults.is_missing(node.fault(index), times)
        for labels, metrics, present in _card_series(node, index, runs, times):
            yield from scraped(target | labels, times, metrics, present & reports)
        counter_times = times[::SCRAPES_PER_COUNTER_SAMPLE]
        counters = faults.counters(node.fault(index), counter_times)
        labels = target | _labels(node.card(index)[0])
        yield from scraped(labels, counter_times, counters, reports[::SCRAPES_PER_COUNTER_SAMPLE])


def _card_series(
    node: Node, index: int, runs: list[Run], times: Floats
) -> Iterator[tuple[dict[str, str], dict[str, Floats], Mask]]:
    """Yields the labels of each device and job on a card, their metrics, and when they are published."""
    runs_on = {}
    loads = {}
    for device in node.card(index):
        runs_on[device] = [run for run in runs if device in run.devices]
        loads[device] = _total_load(device, runs_on[device], times)
    card_metrics = _card_metrics(node, index, loads, times)  # each MIG instance repeats these
    for device in node.card(index):
        metrics = faults.with_fault(device.fault, card_metrics | _device_metrics(device, loads[device]), times)
        for job_id, present in _job_labels(node, runs_on[device], times).items():
            labels = _labels(device)
            if job_id:
                labels["hpc_job"] = job_id
            yield labels, metrics, present


def _total_load(device: Device, runs: list[Run], times: Floats) -> Load:
    busy, tensor, memory, xid = np.zeros((4, len(times)))
    for run in runs:
        first, last = times.searchsorted((run.start, run.end))
        run_load = load(run, run.devices.index(device), times[first:last])
        busy[first:last] += run_load.busy
        tensor[first:last] += run_load.tensor
        memory[first:last] += run_load.memory
        xid[first:last] += run_load.xid
    is_hung = faults.is_hung(device.fault, times)
    busy[is_hung] = tensor[is_hung] = 0
    return Load(busy=np.minimum(busy, 1), tensor=np.minimum(tensor, 1), memory=memory, xid=xid)


def _job_labels(node: Node, runs: list[Run], times: Floats) -> dict[str, Mask]:
    """Returns when each id is in the device's mapping file. A node without the hooks has no file, and so no label."""
    free = np.ones(len(times), dtype=np.bool_)
    if not node.has_hooks:
        return {"": free}
    labels = {"0": free}
    for run in runs:
        held = (times >= run.start) & (times < run.end)
        labels[str(run.job_id)] = held | labels.get(str(run.job_id), False)
        free &= ~held
    return labels


def _card_metrics(node: Node, index: int, loads: dict[Device, Load], times: Floats) -> dict[str, Floats]:
    model = node.model
    effort = np.zeros(len(times))
    for device, device_load in loads.items():
        effort += (0.72 * device_load.busy + 0.35 * device_load.tensor) * device.fraction
    wobble = noise(f"power/{node.name}/{index}", times)
    watts = (model.idle_watts + (model.max_watts - model.idle_watts) * effort) * (1 + 0.025 * wobble)
    return {
        "DCGM_FI_DEV_POWER_USAGE": watts.round(3),
        "DCGM_FI_DEV_GPU_TEMP": (30 + index % 4 * 1.5 + 44 * effort + wobble).round(),
        "DCGM_FI_DEV_SM_CLOCK": np.where(effort > 0, float(model.clock_mhz), 210.0),
    }


def _device_metrics(device: Device, total: Load) -> dict[str, Floats]:
    used = (total.memory * device.memory_mib).round()
    metrics = {
        "DCGM_FI_DEV_FB_USED": used,
        "DCGM_FI_DEV_FB_FREE": device.memory_mib - used,
        "DCGM_FI_DEV_XID_ERRORS": total.xid,
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": total.busy.round(6),
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": total.tensor.round(6),
    }
    if not device.mig:
        metrics["DCGM_FI_DEV_GPU_UTIL"] = (total.busy * 100).round()
    return metrics


def _labels(device: Device) -> dict[str, str]:
    labels = {
        "DCGM_FI_DRIVER_VERSION": "550.90.07",
        "Hostname": device.node.name,
        "UUID": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{device.index}.{device.node.name}.{CLUSTER}')}",
        "device": f"nvidia{device.index}",
        "gpu": str(device.index),
        "modelName": device.node.model.name,
        "pci_bus_id": f"00000000:{0x18 + 0x14 * device.index:02X}:00.0",
    }
    if device.mig:
        labels |= {"GPU_I_PROFILE": device.mig.profile, "GPU_I_ID": str(device.mig.instance_id)}
    return labels
