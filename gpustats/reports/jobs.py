"""A job as the API gives it."""

from typing import TypedDict

from django.conf import settings

from gpustats.accounting import figures
from gpustats.accounting.devices import Device
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.findings.kinds import TITLES, Finding
from gpustats.accounting.grid import means
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel
from gpustats.ledger import doubts, node_models
from gpustats.ledger.models import Job
from gpustats.ledger.timelines import DeviceSeries, JobTimeline
from gpustats.ledger.usage import totals as usage
from gpustats.ledger.usage.entries import Amounts
from gpustats.lib import times
from jobs.models import Run


class Costs(TypedDict):
    cost: float | None
    wastedCost: float | None
    energyCost: float | None
    co2Kg: float | None


class Totals(figures.Totals, Costs):
    unpricedGpuHours: float | None


class RunShape(TypedDict):
    state: str
    exitCode: str
    account: str
    partition: str
    qos: str
    nodes: str
    allocTres: str
    submit: str | None
    start: str | None
    end: str | None
    suspendedSeconds: int
    cpuSeconds: float | None
    cpuEfficiencyPct: float | None
    requestedMemoryBytes: int | None
    peakMemoryBytes: int | None
    memoryEfficiencyPct: float | None


class FindingShape(TypedDict):
    code: str
    title: str
    message: str
    advice: str
    gpuHours: float


class JobShape(TypedDict):
    id: int
    jobId: str
    displayId: str
    cluster: str
    jobName: str
    userName: str
    account: str
    partition: str
    qos: str
    state: str
    start: str | None
    end: str | None
    firstSeen: str | None
    lastSeen: str | None
    isComplete: bool
    isShared: bool
    gpuCount: int
    nodeNames: list[str]
    gpuModel: str
    method: str
    totals: Totals


class DeviceName(TypedDict):
    node: str
    gpu: str
    migInstance: str
    migProfile: str
    uuid: str
    model: str


class DeviceShape(DeviceName):
    memoryMiB: int | None
    measuredHours: float
    idleHours: float
    avgUtilization: float | None
    avgMemoryPct: float | None
    avgPowerWatts: float | None
    avgTemperatureC: float | None
    avgTensorPct: float | None


class SeriesShape(DeviceName):
    utilization: list[float | None]
    memoryPct: list[float | None]
    powerWatts: list[float | None]
    temperatureC: list[float | None]
    tensorPct: list[float | None]


class EventShape(TypedDict):
    time: str | None
    node: str
    gpu: str
    xid: int


class TimelineShape(TypedDict):
    stepSeconds: int
    times: list[int]
    devices: list[SeriesShape]
    events: list[EventShape]


def costs(priced: Amounts | None, energy: float | None) -> Costs:
    def per_kwh(rate: float | None) -> float | None:
        return None if energy is None or rate is None else round(energy * rate, 6)

    sums = priced or Amounts()
    return {
        "cost": None if sums.known_cost is None else round(sums.known_cost, 6),
        "wastedCost": None if sums.known_wasted_cost is None else round(sums.known_wasted_cost, 6),
        "energyCost": per_kwh(settings.PRICE_PER_KWH),
        "co2Kg": per_kwh(settings.CO2_KG_PER_KWH),
    }


def unpriced_hours(sums: Amounts | None) -> float | None:
    """Returns the billable time that a cost lacks; None where there are no prices, or nothing is known to bill."""
    seconds = sums.known_unpriced if sums else None
    return None if seconds is None else figures.hours(seconds)


def job_shapes(jobs: list[Job]) -> list[JobShape]:
    doubt_by_job = doubts.of_graded_jobs(jobs)
    priced = usage.costs(jobs)
    shapes = [_job_shape(job, priced.get(job.id), doubt_by_job.get(job.id)) for job in jobs]
    if unmeasured := [shape for shape in shapes if shape["gpuModel"] and not shape["firstSeen"]]:
        model_keys = node_models.model_keys()
        for shape in unmeasured:
            shape["gpuModel"] = model_keys.key(shape["gpuModel"])
    return shapes


def finding_shape(finding: Finding) -> FindingShape:
    code, message, advice, seconds = finding
    return {
        "code": code,
        "title": TITLES[code],
        "message": message,
        "advice": advice,
        "gpuHours": figures.hours(seconds),
    }


def run_shape(run: Run) -> RunShape:
    elapsed = (run.end or 0) - (run.start or 0) - run.suspended_seconds  # Slurm adds CPU time up at the end
    cpu = figures.percent(run.cpu_seconds, elapsed * (run.cpus or 0)) if run.cpu_seconds else None
    return {
        "state": run.state,
        "exitCode": run.exit_code,
        "account": run.account,
        "partition": run.partition,
        "qos": run.qos,
        "nodes": run.nodes,
        "allocTres": run.alloc_tres,
        "submit": times.iso(run.submit),
        "start": times.iso(run.start),
        "end": times.iso(run.end),
        "suspendedSeconds": run.suspended_seconds,
        "cpuSeconds": run.cpu_seconds,
        "cpuEfficiencyPct": cpu,
        "requestedMemoryBytes": run.requested_memory,
        "peakMemoryBytes": run.peak_memory,
        "memoryEfficiencyPct": figures.percent(run.peak_memory, run.requested_memory or 0) if run.peak_memory else None,
    }


def _job_shape(job: Job, priced: Amounts | None, doubt: Doubt | None) -> JobShape:
    totals = figures.totals(job, doubt)
    return {
        "id": job.id,
        "jobId": job.raw_id,
        "displayId": job.display_id,
        "cluster": job.cluster,
        "jobName": job.name,
        "userName": job.user,
        "account": job.account,
        "partition": job.partition,
        "qos": job.qos,
        "state": job.state,
        "start": times.iso(job.start),
        "end": times.iso(job.closed_at),
        "firstSeen": times.iso(job.first_seen),
        "lastSeen": times.iso(job.last_seen),
        "isComplete": job.is_complete,
        "isShared": job.is_shared,
        "gpuCount": job.gpu_count,
        "nodeNames": job.node_names,
        "gpuModel": job.model,
        "method": "snapshot" if job.is_snapshot else "samples",
        "totals": {**totals, **costs(priced, totals["energyKwh"]), "unpricedGpuHours": unpriced_hours(priced)},
    }


def device_name(device: Device) -> DeviceName:
    _, node, gpu, uuid, instance, profile, model = device
    return {"node": node, "gpu": gpu, "migInstance": instance, "migProfile": profile, "uuid": uuid, "model": model}


def _numbers(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.round(1).tolist()]


def device_shape(series: DeviceSeries) -> DeviceShape:
    use, memory, power, temperature, tensor = _numbers(means(series.values, axis=1))
    return {
        **device_name(series.device),
        "memoryMiB": series.memory_mib,
        "measuredHours": figures.hours(float(series.values[Channel.MEASURED].sum())),
        "idleHours": figures.hours(float(series.values[Channel.IDLE].sum())),
        "avgUtilization": use,
        "avgMemoryPct": memory,
        "avgPowerWatts": power,
        "avgTemperatureC": temperature,
        "avgTensorPct": tensor,
    }


def _series_shape(series: DeviceSeries) -> SeriesShape:
    use, memory, power, temperature, tensor = map(_numbers, series.values[Channel.UTILIZATION :])
    return {
        **device_name(series.device),
        "utilization": use,
        "memoryPct": memory,
        "powerWatts": power,
        "temperatureC": temperature,
        "tensorPct": tensor,
    }


def timeline_shape(timeline: JobTimeline) -> TimelineShape:
    return {
        "stepSeconds": timeline.step * 60,
        "times": timeline.times,
        "devices": [_series_shape(series) for series in timeline.devices],
        "events": [{"time": times.iso(e.time), "node": e.node, "gpu": e.gpu, "xid": e.code} for e in timeline.xids],
    }
