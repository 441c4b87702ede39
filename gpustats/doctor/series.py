"""Checks of what the exporters publish: job labels, metrics and duplicates."""

from collections import defaultdict
from typing import NamedTuple

from django.conf import settings

from gpustats.accounting.devices import Device
from gpustats.accounting.readings import OF_THE_CARD, USE
from gpustats.accounting.samples import Metric
from gpustats.doctor import labelling
from gpustats.doctor.verdicts import State, Verdict, count, some
from gpustats.telemetry import dialects, probes
from gpustats.telemetry.probes import LatestSample


class Need(NamedTuple):
    """Something that every device should report."""

    state: State  # how much it matters
    purpose: str
    metrics: tuple[Metric, ...]  # of which any one will do


class Gap(NamedTuple):
    """A need that some devices do not meet."""

    state: State
    saw: str
    metric_names: set[str]


# Worst first. XID errors are not among them: from DCGM 4.4.2, a healthy card has no such series.
NEEDS = [
    Need("fault", "utilization", USE),
    Need("warning", "memory", (Metric.MEMORY_USED,)),
    Need("warning", "memory", (Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)),
    Need("warning", "energy", (Metric.POWER,)),
    Need("note", "temperature", (Metric.TEMPERATURE,)),
    Need("note", "tensor activity", (Metric.TENSOR,)),
]


def job_labels(samples: list[LatestSample]) -> Verdict:
    jobs = {(sample.device.cluster, sample.job_id) for sample in samples if sample.job_id}
    if bad := [sample for sample in samples if _has_bad_label(sample)]:
        named = some(f"{sample.job_label[:40]!r} on {sample.device.node}" for sample in bad)
        saw = f"These job labels are no job id, so their time belongs to no job: {named}."
        return Verdict("warning" if jobs else "fault", saw, labelling.bad_label_fix(bad))
    if jobs:
        devices = len({sample.device for sample in samples if sample.job_id})
        return Verdict("ok", f"Job labels name {count(len(jobs), 'job')} on {count(devices, 'device')}.")
    if not any(sample.job_label for sample in samples) and not probes.had_job_label(settings.CAPTURE_FILTER):
        saw = f"No GPU series has had a job label ({labelling.label_names(samples)}) in the last day."
        return Verdict("fault", saw, labelling.setup_fix(samples))
    if busy := [sample for sample in samples if sample.metric in USE and (sample.value or 0) >= 1]:
        saw = f"No label names a job, although GPUs are busy on {some(sample.device.node for sample in busy)}."
        return Verdict("warning", saw, labelling.setup_fix(busy))
    return Verdict("ok", "The job label is there, and no GPU has a job now.")


def _has_bad_label(sample: LatestSample) -> bool:
    """Whether the job label is neither a job id, nor blank or zero as on a free GPU."""
    return not sample.job_id and bool(sample.job_label.strip().strip("0"))


def metrics(samples: list[LatestSample]) -> Verdict:
    devices = labelling.devices(samples)
    gaps = [gap for need in NEEDS if (gap := _gap(need, devices, samples))]
    if not gaps:
        return Verdict("ok", f"Every metric is there on {count(len(devices), 'device')}.")
    names = set()
    for gap in gaps:
        names |= gap.metric_names
    saw = " ".join(gap.saw for gap in gaps)
    return Verdict(gaps[0].state, saw, f"Have the exporter's counters file list {some(names)}, and restart it.")


def _gap(need: Need, devices: set[Device], samples: list[LatestSample]) -> Gap | None:
    """Returns what the devices lack of one need, or None if they all meet it."""
    relevant = [sample for sample in samples if sample.metric in need.metrics or sample.metric == Metric.ENGINE]
    published = {_key(sample.device, sample.metric) for sample in relevant}
    valid = {_key(sample.device, sample.metric) for sample in relevant if sample.value is not None}
    amd_devices = {sample.device for sample in samples if labelling.is_amd(sample)}

    lacking: dict[Device, str] = {}  # the name of the metric to ask for
    is_missing = False
    for device in devices:
        choices = (Metric.ENGINE,) if device.is_mig and need.metrics == USE else need.metrics
        is_amd = device in amd_devices
        names = [name for name in dialects.names(*choices) if (name in dialects.AMD) == is_amd]
        keys = [_key(device, metric) for metric in choices]
        if names and valid.isdisjoint(keys):
            lacking[device] = names[0]
            is_missing |= published.isdisjoint(keys)
    if not lacking:
        return None

    where = f"{len(lacking):,} of {len(devices):,} devices ({some(device.node for device in lacking)})"
    problem = "missing" if is_missing else "blank"
    saw = f"No {need.purpose} from {where}: {some(lacking.values())} is {problem}."
    # A blank value may be gone by the next scrape.
    state = "warning" if need.state == "fault" and not is_missing else need.state
    return Gap(state, saw, set(lacking.values()))


def _key(device: Device, metric: Metric) -> tuple[object, Metric]:
    """Identifies a metric of a device. A card's instances share those that describe the whole card."""
    owner = device.card if metric in OF_THE_CARD else device
    return owner, metric


def duplicates(samples: list[LatestSample]) -> Verdict:
    copies: dict[object, list[LatestSample]] = defaultdict(list)
    for sample in samples:
        if sample.metric in USE:
            card = sample.device.uuid or sample.device.card
            copies[card, sample.device.instance, sample.name, sample.job_id].append(sample)

    devices = set()
    differing_labels: set[str] = set()
    for first, *repeats in copies.values():
        for repeat in repeats:
            devices.add(first.device)
            differing_labels.update(label for label, _ in first.labels.items() ^ repeat.labels.items())
    if not devices:
        return Verdict("ok", "Each device has one series of each metric.")
    nodes = some(device.node for device in devices)
    saw = (
        f"Series are repeated for {count(len(devices), 'device')} on {nodes}, differing in {some(differing_labels)}."
        " Each device still counts once."
    )
    return Verdict("warning", saw, "Scrape each exporter once, or choose one copy with GPU_METRICS_LABEL_FILTER.")
