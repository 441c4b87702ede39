"""The series that a node's dcgm-exporter would publish."""

import uuid
from collections.abc import Iterator

import numpy as np

from gpustats.demo.behaviour import Load, exporter_down, load
from gpustats.demo.hardware import CLUSTER, Device, Node
from gpustats.demo.run import Run
from gpustats.demo.series import Floats, Mask, Series, noise, scrape_times, scraped


def publish(node: Node, runs: list[Run], day: int) -> Iterator[Series]:
    target = {"cluster": CLUSTER, "instance": f"{node.name}:9400", "job": "dcgm_exporter"}
    times = scrape_times(target["instance"], day)
    up = np.ones(len(times), dtype=np.bool_)
    for run in runs:
        up &= ~exporter_down(run, times)
    yield from scraped(target, times, {"up": up.astype(np.float64)}, np.ones_like(up))
    for index in range(node.cards):
        holders = {device: [run for run in runs if device in run.devices] for device in node.card(index)}
        loads = {device: _total_load(device, held_by, times) for device, held_by in holders.items()}
        card = _card_metrics(node, index, loads, times)  # each MIG instance repeats these
        for device, held_by in holders.items():
            metrics = card | _device_metrics(device, loads[device])
            for job, present in _job_labels(node, held_by, times).items():
                labels = target | _labels(device) | ({"hpc_job": job} if job else {})
                yield from scraped(labels, times, metrics, present & up)


def _total_load(device: Device, runs: list[Run], times: Floats) -> Load:
    total = np.zeros((4, len(times)))
    for run in runs:
        first, last = times.searchsorted((run.start, run.end))
        one = load(run, run.devices.index(device), times[first:last])
        total[:, first:last] += (one.busy, one.tensor, one.memory, one.xid)
    return Load(np.minimum(total[0], 1), np.minimum(total[1], 1), total[2], total[3])


def _job_labels(node: Node, runs: list[Run], times: Floats) -> dict[str, Mask]:
    """When each id is in the device's mapping file. A node without the hooks has no file, and so no label."""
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
    effort = np.sum([(0.72 * one.busy + 0.35 * one.tensor) * device.fraction for device, one in loads.items()], axis=0)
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
    return metrics if device.mig else metrics | {"DCGM_FI_DEV_GPU_UTIL": (total.busy * 100).round()}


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
