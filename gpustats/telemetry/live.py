"""What GPUs are doing now, from recording rules or from raw series."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic, time
from typing import NamedTuple

from django.conf import settings

from gpustats.accounting import contradictions
from gpustats.accounting.devices import Device, short_name
from gpustats.accounting.fractions import PARTITIONS_BY_MODE
from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.readings import USE
from gpustats.accounting.samples import Metric, valid_memory_percent, valid_value
from gpustats.telemetry import amd, dialects, partitions
from gpustats.telemetry.breaker import BUDGET_SECONDS, Asker
from gpustats.telemetry.client import PrometheusError, Series
from gpustats.telemetry.selectors import Matcher, literal

CURRENT_METRICS = (*USE, Metric.POWER, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
# Most of an AMD card's partitions have no activity series, but each has its memory.
USE_AND_PARTITION_NAMES = dialects.names(*USE, Metric.MEMORY_TOTAL)
UTILIZATION_RULE = "job:gpu_utilization:current_avg"
MEMORY_RULE = "job:gpu_memory:current_avg_pct"
COUNT_RULE = "job:gpu_count:current"
RULES = [UTILIZATION_RULE, MEMORY_RULE, COUNT_RULE]
FRESH_SECONDS = 75
NODE_MEAN_MINUTES = 5
RULES_RECHECK_SECONDS = 3

JobKey = tuple[str, str]  # cluster label, raw id

# Most of a request's time is its queries, so a site without rules is not asked for them on every one.
_no_rules_until: dict[str, float] = {}


@dataclass
class DeviceNow:
    device: Device
    job_ids: list[str]
    utilization: float | None
    memory: float | None
    has_job_label: bool = False  # a series names a job, or says that there is none


@dataclass
class JobNow:
    label: str
    job_id: str
    utilization: float
    memory: float | None
    gpu_count: int
    nodes: list[str] = field(default_factory=list)
    model: str = ""

    @property
    def key(self) -> JobKey:
        return self.label, self.job_id


class Weighted(NamedTuple):
    value: float
    weight: float


def jobs_from_rules(ask: Asker, job_id: str | None = None) -> list[JobNow] | None:
    """Returns one job or all of them from the recording rules, or None if those give no answer to trust."""
    if not settings.LIVE_FILTER.suits_rules:
        return None
    if monotonic() <= _no_rules_until.get(settings.PROMETHEUS_URL, 0):
        return None
    try:
        if jobs := _read_rules(ask, job_id):
            return jobs
        has_rules = ask(f"count({settings.LIVE_FILTER.select([COUNT_RULE])})", BUDGET_SECONDS / 4)
    except PrometheusError:
        return None
    if not has_rules:
        _no_rules_until[settings.PROMETHEUS_URL] = monotonic() + RULES_RECHECK_SECONDS
    return None


def _read_rules(ask: Asker, job_id: str | None) -> list[JobNow]:
    matchers = [] if job_id is None else [Matcher("hpc_job", "=", job_id)]
    values_by_job: dict[JobKey, dict[str, float]] = defaultdict(dict)
    # Half the time at most, so that rules which hang leave the raw series their turn.
    for series in ask(settings.LIVE_FILTER.select(RULES, *matchers), BUDGET_SECONDS / 2):
        labels = series["metric"]
        _, text = series["value"]
        if raw_id := dialects.job_id(labels.get("hpc_job", "")):
            values_by_job[labels.get("cluster", ""), raw_id][labels["__name__"]] = float(text)

    jobs = []
    for (label, raw_id), values in values_by_job.items():
        utilization = valid_value(Metric.UTILIZATION, values.get(UTILIZATION_RULE, math.nan))
        gpu_count = values.get(COUNT_RULE, math.nan)
        if utilization is None or not 1 <= gpu_count < math.inf:
            return []  # the original's rules let blank values through
        memory = values.get(MEMORY_RULE, math.nan)
        jobs.append(JobNow(label, raw_id, utilization, memory if 0 <= memory <= 100 else None, round(gpu_count)))
    return jobs


def jobs_from_series(ask: Asker, job_id: str | None = None) -> list[JobNow]:
    """Returns one job or all of them from the raw series."""
    job_ids = None if job_id is None else [job_id]
    return jobs_on(devices(ask, job_ids))


def devices(ask: Asker, job_ids: list[str] | None = None) -> list[DeviceNow]:
    """Returns every device, or those of some jobs."""
    if job_ids is None:
        return _ask_devices(ask)

    matched: list[DeviceNow] = []
    missing_ids = set(job_ids)
    for matcher in _job_matchers(job_ids):
        known = {now.device for now in matched}
        for now in _ask_devices(ask, matcher):
            if now.device not in known:
                matched.append(now)
                missing_ids.difference_update(now.job_ids)
        if not missing_ids:
            break

    if any(now.device.is_partition for now in matched):
        # A partition's activity depends on the rest of its card, which other jobs may hold.
        modes = "|".join(PARTITIONS_BY_MODE)
        matched = [now for now in matched if not now.device.is_partition]
        matched += _ask_devices(ask, Matcher(amd.MODE_LABEL, "=~", f"(?i){modes}"))
    wanted = set(job_ids)
    return [now for now in matched if not wanted.isdisjoint(now.job_ids)]


def _ask_devices(ask: Asker, *matchers: Matcher) -> list[DeviceNow]:
    selector = settings.LIVE_FILTER.select(dialects.names(*CURRENT_METRICS), *matchers)
    return _to_devices(ask(selector))


def _job_matchers(job_ids: list[str]) -> list[Matcher]:
    """Returns the ways in which series may name these jobs, the quickest first.

    Prometheus looks a plain list of values up, but tries a pattern on every job id that it has.
    """
    escaped_ids = [literal(job_id) for job_id in job_ids]
    usual_spellings = []
    for job_id in escaped_ids:
        for before in ("", " "):
            for after in ("", " ", "\r"):
                usual_spellings.append(before + job_id + after)
    any_spelling = rf"\s*({'|'.join(escaped_ids)})\s*"
    return [
        Matcher("hpc_job", "=~", "|".join(usual_spellings)),
        Matcher("job_id", "=~", any_spelling),
        Matcher("hpc_job", "=~", any_spelling),
        Matcher("exported_hpc_job", "=~", any_spelling),
    ]


def by_job(current: Iterable[DeviceNow]) -> dict[JobKey, list[DeviceNow]]:
    """Returns the devices that each job holds."""
    held: dict[JobKey, list[DeviceNow]] = defaultdict(list)
    for now in current:
        for job_id in now.job_ids:
            held[now.device.cluster, job_id].append(now)
    return held


def jobs_on(current: Iterable[DeviceNow]) -> list[JobNow]:
    """Returns the jobs on these devices that have a valid utilization. A device counts by the job's share of a card."""
    jobs = []
    for (label, job_id), held in by_job(current).items():
        utilizations = []
        memories = []
        for now in held:
            share = now.device.fraction / len(now.job_ids)
            if now.utilization is not None:
                utilizations.append(Weighted(now.utilization, share))
            if now.memory is not None:
                memories.append(Weighted(now.memory, share))
        if not utilizations:
            continue
        jobs.append(
            JobNow(
                label,
                job_id,
                utilization=_mean(utilizations),
                memory=_mean(memories) if memories else None,
                gpu_count=len(held),
                nodes=sorted({now.device.node for now in held}),
                model=held[0].device.model,
            )
        )
    return jobs


def _mean(values: list[Weighted]) -> float:
    total_weight = sum(weight for _, weight in values)
    return sum(value * weight for value, weight in values) / total_weight


def node(ask: Asker, name: str) -> list[DeviceNow]:
    """Returns a node's devices, with their current jobs and five-minute mean utilization."""
    name = short_name(name)
    metric_names = [*USE_AND_PARTITION_NAMES, *dialects.names(Metric.POWER)]
    result: list[Series] = []
    for matcher in _host_matchers(name):
        selector = settings.LIVE_FILTER.select(metric_names, matcher)
        result += ask(f"{selector}[{NODE_MEAN_MINUTES}m]")
        if any(_is_fresh(series) for series in result):
            break  # otherwise the node may have changed labels a moment ago
    return [now for now in _to_devices(result) if now.device.node.lower() == name.lower()]


def _host_matchers(name: str) -> list[Matcher]:
    """Returns the ways in which series may name this node, the quickest first.

    Ignoring case makes Prometheus try every host name that it has.
    """
    pattern = rf"{literal(name)}([.:].*)?"
    exact_case = [Matcher(label, "=~", pattern) for label in dialects.USUAL_HOST_LABELS]
    any_case = [Matcher(label, "=~", f"(?i){pattern}") for label in dialects.HOST_LABELS]
    return exact_case + any_case


def _is_fresh(series: Series) -> bool:
    last_moment, _ = series["values"][-1]
    return bool(last_moment > time() - FRESH_SECONDS)


class DeviceSamples:
    """What a query's result says of one device."""

    def __init__(self) -> None:
        self.values: dict[Metric, dict[float, float]] = {}  # the valid ones, by their time
        self.last_seen: float | None = None
        self.job_ids: set[str] = set()  # as of `last_seen`
        self.has_job_label = False

    def add(self, metric: Metric, job_id: str, samples: list[dialects.Sample]) -> None:
        scale = dialects.SCALES[metric]
        valid = {}
        last_moment = None
        for moment, text in samples:
            if text == "NaN":
                continue  # VictoriaMetrics's staleness marker
            last_moment = moment
            value = valid_value(metric, float(text) * scale)
            if value is not None:
                valid[moment] = value
        if valid:
            self.values.setdefault(metric, {}).update(valid)

        if last_moment is None or metric == Metric.POWER:  # power may come from an exporter that knows no jobs
            return
        if self.last_seen is None or last_moment > self.last_seen:
            self.last_seen = last_moment
            self.job_ids = set()
        if job_id and last_moment == self.last_seen:
            self.job_ids.add(job_id)

    def means(self) -> dict[Metric, float]:
        return {metric: sum(values.values()) / len(values) for metric, values in self.values.items()}


def _to_devices(result: list[Series]) -> list[DeviceNow]:
    """Turns a query's result into devices, each with its latest jobs and the means of its valid samples."""
    by_device: dict[Device, DeviceSamples] = defaultdict(DeviceSamples)
    result = partitions.with_own_activity(result)
    for series, (name, source, samples) in zip(result, dialects.identify(result), strict=True):
        seen = by_device[source.device]
        seen.add(dialects.METRICS[name], source.job_id, samples)
        seen.has_job_label = seen.has_job_label or bool(source.job_id) or dialects.says_no_job(series["metric"])

    last_seen = {device: seen.last_seen for device, seen in by_device.items() if seen.last_seen is not None}
    last_seen_sliced: dict[tuple[str, ...], float] = {}  # by card
    for device, moment in last_seen.items():
        if device.instance:
            last_seen_sliced[device.card] = max(moment, last_seen_sliced.get(device.card, moment))

    current = []
    for device in sorted(last_seen, key=lambda device: device.order):
        if not device.instance and last_seen[device] <= last_seen_sliced.get(device.card, 0) + FRESH_SECONDS:
            continue  # its instances stand for the card
        seen = by_device[device]
        means = seen.means()
        job_ids = sorted(seen.job_ids, key=int)
        current.append(DeviceNow(device, job_ids, _utilization(device, means), _memory(means), seen.has_job_label))
    return current


def _utilization(device: Device, means: dict[Metric, float]) -> float | None:
    """Returns None for a counter that is stuck at zero while the card draws a working card's power."""
    from_engine = device.is_mig or Metric.UTILIZATION not in means
    utilization = means.get(Metric.ENGINE if from_engine else Metric.UTILIZATION)
    if utilization is None or utilization >= IDLE_BELOW:
        return utilization
    can_stick = from_engine or contradictions.is_amd(device)
    is_stuck = can_stick and means.get(Metric.POWER, 0) > contradictions.working_watts(device)
    return None if is_stuck else utilization


def _memory(means: dict[Metric, float]) -> float | None:
    used = means.get(Metric.MEMORY_USED)
    if used is None:
        return None
    if Metric.MEMORY_FREE in means:
        return valid_memory_percent(used, total=used + means[Metric.MEMORY_FREE])
    return valid_memory_percent(used, total=means.get(Metric.MEMORY_TOTAL, 0))
