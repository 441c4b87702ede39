"""What GPUs are doing now, from recording rules or from raw series."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic, time

from django.conf import settings

from gpustats.accounting import contradictions
from gpustats.accounting.devices import Device, short_name
from gpustats.accounting.fractions import PARTITIONS_BY_MODE
from gpustats.accounting.measurements import IDLE_BELOW
from gpustats.accounting.readings import USE
from gpustats.accounting.samples import CEILINGS, PERCENTAGES, Metric
from gpustats.telemetry import amd, dialects, partitions
from gpustats.telemetry.breaker import BUDGET, Asker
from gpustats.telemetry.client import PrometheusError, Series
from gpustats.telemetry.selectors import Matcher, literal

NOW = (*USE, Metric.POWER, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
# Most of an AMD card's partitions have no activity series, but each has its memory.
USE_AND_PARTITION_NAMES = dialects.names(*USE, Metric.MEMORY_TOTAL)
RULES = ["job:gpu_utilization:current_avg", "job:gpu_memory:current_avg_pct", "job:gpu_count:current"]
FRESH = 75

# Most of a request's time is its queries, so a site without rules is not asked for them on every one.
_no_rules_until: dict[str, float] = {}


@dataclass
class DeviceNow:
    device: Device
    job_ids: list[str]
    utilization: float | None
    memory: float | None


@dataclass
class JobNow:
    label: str
    job_id: str
    utilization: float
    memory: float | None
    gpu_count: int
    nodes: list[str] = field(default_factory=list)
    model: str = ""


def running_jobs(ask: Asker, job_id: str | None = None) -> tuple[str, list[JobNow]]:
    """The tier that answered, and one job or all of them. Raises only if the last tier fails."""
    if settings.LIVE_FILTER.suits_rules and _no_rules_until.get(settings.PROMETHEUS_URL, 0) < monotonic():
        try:
            if found := _from_rules(ask, job_id):
                return "rules", found
            if not ask(f"count({settings.LIVE_FILTER.select(RULES[2:])})", BUDGET / 4):
                _no_rules_until[settings.PROMETHEUS_URL] = monotonic() + 3
        except PrometheusError:
            pass
    return "direct", jobs_on(devices(ask, None if job_id is None else [job_id]))


def _from_rules(ask: Asker, job_id: str | None) -> list[JobNow]:
    chosen = [] if job_id is None else [Matcher("hpc_job", "=", job_id)]
    values: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    # Half the time at most, so that rules which hang leave the raw series their turn.
    for series in ask(settings.LIVE_FILTER.select(RULES, *chosen), BUDGET / 2):
        labels = series["metric"]
        key = labels.get("cluster", ""), dialects.job_id(labels.get("hpc_job", ""))
        values[key][labels["__name__"]] = float(series["value"][1])
    found = []
    for (label, raw_id), own in values.items():
        use, memory, count = (own.get(name, math.nan) for name in RULES)
        if raw_id and not (0 <= use <= 105 and 1 <= count < math.inf):
            return []  # the original's rules let blank values through
        if raw_id:
            found.append(JobNow(label, raw_id, min(use, 100), memory if 0 <= memory <= 100 else None, round(count)))
    return found


def devices(ask: Asker, job_ids: list[str] | None = None) -> list[DeviceNow]:
    """Every device, or those of some jobs."""
    select, names = settings.LIVE_FILTER.select, dialects.names(*NOW)
    if job_ids is None:
        return _current(ask(select(names)))
    anyhow = rf"\s*({'|'.join(map(literal, job_ids))})\s*"
    # Prometheus looks a plain list of values up, but tries a pattern on every job id that it has.
    usual = "|".join(
        before + literal(one) + after for one in job_ids for before in ("", " ") for after in ("", " ", "\r")
    )
    found: list[DeviceNow] = []
    for label, pattern in (("hpc_job", usual), ("job_id", anyhow), ("hpc_job", anyhow), ("exported_hpc_job", anyhow)):
        known = {one.device for one in found}
        found += [one for one in _current(ask(select(names, Matcher(label, "=~", pattern)))) if one.device not in known]
        if {job_id for one in found for job_id in one.job_ids}.issuperset(job_ids):
            break
    if any(now.device.is_partition for now in found):
        # A partition's activity depends on the rest of its card, which other jobs may hold.
        partitioned = Matcher(amd.MODE_LABEL, "=~", f"(?i){'|'.join(PARTITIONS_BY_MODE)}")
        found = [now for now in found if not now.device.is_partition] + _current(ask(select(names, partitioned)))
    return [one for one in found if not set(one.job_ids).isdisjoint(job_ids)]


def by_job(current: Iterable[DeviceNow]) -> dict[tuple[str, str], list[DeviceNow]]:
    """By cluster label and job id."""
    held: dict[tuple[str, str], list[DeviceNow]] = defaultdict(list)
    for one in current:
        for job_id in one.job_ids:
            held[one.device.cluster, job_id].append(one)
    return held


def jobs_on(current: Iterable[DeviceNow]) -> list[JobNow]:
    jobs = []
    for (label, job_id), own in by_job(current).items():
        use, memory = _mean(own, "utilization"), _mean(own, "memory")
        if use is not None:
            nodes = sorted({one.device.node for one in own})
            jobs.append(JobNow(label, job_id, use, memory, len(own), nodes, own[0].device.model))
    return jobs


def node(ask: Asker, name: str) -> list[DeviceNow]:
    """A node's devices with their current jobs and five-minute mean utilization."""
    wanted = short_name(name).lower()
    exact = rf"{literal(short_name(name))}([.:].*)?"
    result: list[Series] = []
    # Ignoring case makes Prometheus try every host name that it has, so that comes second.
    tries = [(label, exact) for label in dialects.HOST_LABELS[:2]] + [
        (label, f"(?i){exact}") for label in dialects.HOST_LABELS
    ]
    names = [*USE_AND_PARTITION_NAMES, *dialects.names(Metric.POWER)]
    for label, pattern in tries:
        result += ask(settings.LIVE_FILTER.select(names, Matcher(label, "=~", pattern)) + "[5m]")
        if any(series["values"][-1][0] > time() - FRESH for series in result):
            break  # otherwise the node may have changed labels a moment ago
    return [one for one in _current(result) if one.device.node.lower() == wanted]


def _current(result: list[Series]) -> list[DeviceNow]:
    values: dict[Device, dict[Metric, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    sightings: dict[Device, list[tuple[float, str]]] = defaultdict(list)
    for name, source, own in dialects.identify(partitions.with_own_activity(result)):
        metric = dialects.METRICS[name]
        scale, ceiling = dialects.SCALES[metric], CEILINGS[metric]
        highest = 100 if metric in PERCENTAGES else ceiling
        numbers = [(moment, float(text) * scale) for moment, text in own if text != "NaN"]
        values[source.device][metric] |= {at: min(value, highest) for at, value in numbers if 0 <= value <= ceiling}
        if metric != Metric.POWER:  # it may come from an exporter that knows no jobs
            sightings[source.device] += [(moment, source.job_id) for moment, _ in numbers[-1:]]
    latest = {device: max(seen)[0] for device, seen in sightings.items() if seen}
    partitioned = {
        device.card: moment for device, moment in sorted(latest.items(), key=lambda p: p[1]) if device.instance
    }
    found = []
    for device in sorted(latest, key=lambda one: one.order):
        if device.instance or latest[device] > partitioned.get(device.card, 0) + FRESH:
            means = {metric: sum(own.values()) / len(own) for metric, own in values[device].items() if own}
            job_ids = {job_id for moment, job_id in sightings[device] if job_id and moment == latest[device]}
            found.append(DeviceNow(device, sorted(job_ids, key=int), _utilization(device, means), _memory(means)))
    return found


def _utilization(device: Device, means: dict[Metric, float]) -> float | None:
    from_engine = device.is_mig or Metric.UTILIZATION not in means
    use = means.get(Metric.ENGINE if from_engine else Metric.UTILIZATION)
    if use is None or use >= IDLE_BELOW:
        return use
    can_stick = from_engine or contradictions.is_amd(device)
    is_stuck = can_stick and means.get(Metric.POWER, 0) > contradictions.working_watts(device)
    return None if is_stuck else use


def _memory(means: dict[Metric, float]) -> float | None:
    used = means.get(Metric.MEMORY_USED, math.nan)
    total = used + means[Metric.MEMORY_FREE] if Metric.MEMORY_FREE in means else means.get(Metric.MEMORY_TOTAL, 0)
    return min(100 * used / total, 100) if total > 0 and used >= 0 else None


def _mean(own: list[DeviceNow], name: str) -> float | None:
    pairs = [(getattr(one, name), one.device.fraction / len(one.job_ids)) for one in own]
    known = [pair for pair in pairs if pair[0] is not None]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
