"""Checks of what the exporters publish: job labels, metrics and duplicates."""

from collections import defaultdict

from django.conf import settings

from gpustats.accounting.devices import Device
from gpustats.accounting.readings import OF_THE_CARD, USE
from gpustats.accounting.samples import Metric
from gpustats.doctor import labelling
from gpustats.doctor.verdicts import State, Verdict, count, some
from gpustats.telemetry import dialects, probes
from gpustats.telemetry.probes import LatestSample

# Worst first: how much it matters, what is lost, and the metrics of which any one will do.
# XID errors are not among them: from DCGM 4.4.2, a healthy card has no such series.
WANTED: list[tuple[State, str, tuple[Metric, ...]]] = [
    ("fault", "utilization", USE),
    ("warning", "memory", (Metric.MEMORY_USED,)),
    ("warning", "memory", (Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)),
    ("warning", "energy", (Metric.POWER,)),
    ("note", "temperature", (Metric.TEMPERATURE,)),
    ("note", "tensor activity", (Metric.TENSOR,)),
]


def job_labels(seen: list[LatestSample]) -> Verdict:
    jobs = {(one.device.cluster, one.job_id) for one in seen if one.job_id}
    if bad := [one for one in seen if not one.job_id and one.job_label.strip().strip("0")]:
        named = some(f"{one.job_label[:40]!r} on {one.device.node}" for one in bad)
        saw = f"These job labels are no job id, so their time belongs to no job: {named}."
        return Verdict("warning" if jobs else "fault", saw, labelling.bad_label_fix(bad))
    if jobs:
        devices = len({one.device for one in seen if one.job_id})
        return Verdict("ok", f"Job labels name {count(len(jobs), 'job')} on {count(devices, 'device')}.")
    if not any(one.job_label for one in seen) and not probes.had_job_label(settings.CAPTURE_FILTER):
        saw = f"No GPU series has had a job label ({labelling.label_names(seen)}) in the last day."
        return Verdict("fault", saw, labelling.setup_fix(seen))
    if busy := [series for series in seen if series.metric in USE and (series.value or 0) >= 1]:
        saw = f"No label names a job, although GPUs are busy on {some(series.device.node for series in busy)}."
        return Verdict("warning", saw, labelling.setup_fix(busy))
    return Verdict("ok", "The job label is there, and no GPU has a job now.")


def metrics(seen: list[LatestSample]) -> Verdict:
    partitioned = {one.device.card for one in seen if one.device.instance}
    devices = {one.device for one in seen if one.device.instance or one.device.card not in partitioned}
    amd = {one.device for one in seen if one.name in dialects.AMD}
    values: dict[tuple[object, Metric], bool] = defaultdict(bool)  # whether any is valid
    for one in seen:
        values[one.device.card if one.metric in OF_THE_CARD else one.device, one.metric] |= one.value is not None

    gaps: list[tuple[State, str, set[str]]] = []
    for state, purpose, choices in WANTED:
        lacking: dict[Device, str] = {}
        is_absent = False
        for device in devices:
            own = (Metric.ENGINE,) if device.is_mig and choices == USE else choices
            names = [name for name in dialects.names(*own) if (name in dialects.AMD) == (device in amd)]
            found = {values.get((device.card if metric in OF_THE_CARD else device, metric)) for metric in own}
            if names and True not in found:
                lacking[device], is_absent = names[0], is_absent or False not in found
        if lacking:
            where = f"{len(lacking):,} of {len(devices):,} devices ({some(one.node for one in lacking)})"
            said = f"No {purpose} from {where}: {some(lacking.values())} is {'missing' if is_absent else 'blank'}."
            # A blank value may be gone by the next scrape.
            gaps.append(("warning" if state == "fault" and not is_absent else state, said, set(lacking.values())))
    if not gaps:
        return Verdict("ok", f"Every metric is there on {count(len(devices), 'device')}.")
    listed = some(name for gap in gaps for name in gap[2])
    mend = f"Have the exporter's counters file list {listed}, and restart it."
    return Verdict(gaps[0][0], " ".join(gap[1] for gap in gaps), mend)


def duplicates(seen: list[LatestSample]) -> Verdict:
    groups: dict[object, list[LatestSample]] = defaultdict(list)
    for one in seen:
        if one.metric in USE:
            groups[one.device.uuid or one.device.card, one.device.instance, one.name, one.job_id].append(one)
    repeated = [group for group in groups.values() if len(group) > 1]
    if not repeated:
        return Verdict("ok", "Each device has one series of each metric.")
    differing = {
        label for first, *rest in repeated for one in rest for label, _ in first.labels.items() ^ one.labels.items()
    }
    devices = {group[0].device for group in repeated}
    saw = (
        f"Series are repeated for {count(len(devices), 'device')} on {some(one.node for one in devices)}, differing in"
        f" {some(differing)}. Each device still counts once."
    )
    return Verdict("warning", saw, "Scrape each exporter once, or choose one copy with GPU_METRICS_LABEL_FILTER.")
