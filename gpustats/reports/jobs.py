"""Jobs as callers get them: listed, in detail, and over time."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from django.db.models import QuerySet

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting import figures
from gpustats.accounting.devices import Device
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.findings.kinds import ALL_TITLES, TITLES
from gpustats.accounting.grid import MEANS, means
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, doubts, job_search, node_models, pictures, reviews, timelines
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Finding as StoredFinding
from gpustats.ledger.models import Job, Review, XidEvent
from gpustats.ledger.timelines import DeviceSeries, JobTimeline
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.totals import amounts_by_job
from gpustats.lib import times
from gpustats.reports import advice, job_events, job_spec, params
from gpustats.reports.costs import Costs, costs, unpriced_hours
from gpustats.reports.errors import Problem
from gpustats.reports.waiting import Waiting, why_waiting
from jobs.models import Run

MOST_TIMELINE_POINTS = 1500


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
    sbatchLines: list[str]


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
    pendingReason: str
    expectedStart: str | None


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


class Detail(JobShape):
    devices: list[DeviceShape]
    runs: list[RunShape]
    findings: list[FindingShape]
    spec: job_spec.Spec
    waiting: Waiting | None
    events: list[job_events.JobEvent]


class ListPage(NamedTuple):
    results: list[JobShape]
    next_cursor: params.Cursor | None  # None on the last page


def visible_job(caller: Caller, our_id: int) -> Job:
    """Returns a job by our id. One that the caller may not see is as absent as one that does not exist."""
    job = job_search.by_our_id(visible_jobs(caller), min(our_id, params.LARGEST_SQL_INTEGER))
    if job is None:
        raise Problem(404, "There is no such job.")
    return job


def matching(caller: Caller, asked: Mapping[str, Any]) -> QuerySet[Job]:
    """Returns the jobs that the caller may see and that pass the filters in the query parameters."""
    return params.to_filter(asked).apply(visible_jobs(caller))


def list_page(caller: Caller, asked: Mapping[str, Any]) -> ListPage:
    """Returns the page of jobs that `params.ListParams` asked for."""
    ordering = asked["ordering"]
    limit = asked["limit"]
    after = None
    if cursor := asked.get("cursor"):
        after = (cursor.rank, cursor.our_id)
    ordered = job_search.ordered(matching(caller, asked), ordering, after)
    with one_state():
        jobs = list(ordered[: limit + 1])  # the extra job shows that there is a next page
        results = job_shapes(jobs[:limit])
    if len(jobs) <= limit:
        return ListPage(results, None)
    last = jobs[limit - 1]
    rank = vars(last)["rank"]  # annotated by `ordered`
    return ListPage(results, params.Cursor(ordering, rank, last.id))


def columns() -> list[str]:
    """Returns the names of the CSV's columns."""
    names = list(JobShape.__annotations__)
    totals_at = names.index("totals")
    return [*names[:totals_at], *Totals.__annotations__, *names[totals_at + 1 :]]


def flat_rows(caller: Caller, asked: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Returns every matching job with its totals beside its other fields, read a batch at a time."""
    # Not itself a generator, so that a filter fails before the reply has begun.
    return _flat_rows(job_search.ordered(matching(caller, asked), asked["ordering"]))


def _flat_rows(jobs: QuerySet[Job]) -> Iterator[dict[str, Any]]:
    for batch in bulk.batches(jobs.iterator(), params.LARGEST_PAGE):
        for shape in job_shapes(batch):
            yield {**shape, **shape["totals"]}


def read_timeline(job: Job) -> JobTimeline:
    return timelines.of_job(job, MOST_TIMELINE_POINTS)


def read_picture(job: Job) -> JobTimeline:
    """Returns a timeline with fewer points, which is quick to read however large the job is."""
    return pictures.of_job(job)


def detail(job: Job, timeline: JobTimeline, caller: Caller | None = None) -> Detail:
    """Returns all that is known of a job. Without a caller, its submit line and paths are left out."""
    (shape,) = job_shapes([job])
    runs = job_search.runs_of(job)
    return {
        **shape,
        "devices": [device_shape(series) for series in timeline.devices],
        "runs": [run_shape(run) for run in runs],
        "findings": [finding_shape(advised) for advised in advice.of_job(job, reviews.findings(job))],
        "spec": job_spec.spec(caller, job, runs),
        "waiting": why_waiting([job]).get(job.id),
        "events": job_events.events(runs),
    }


def job_shapes(jobs: list[Job]) -> list[JobShape]:
    doubt_by_job = doubts.of_graded_jobs(jobs)
    priced_by_job = amounts_by_job(jobs)
    waiting_by_job = why_waiting(jobs)
    shapes = [
        _job_shape(job, priced_by_job.get(job.id), doubt_by_job.get(job.id), waiting_by_job.get(job.id)) for job in jobs
    ]

    # An unmeasured job's model comes from Slurm, so it is respelled as usage by model spells it.
    unmeasured = [shape for shape in shapes if shape["gpuModel"] and not shape["firstSeen"]]
    if unmeasured:
        model_keys = node_models.model_keys()
        for shape in unmeasured:
            shape["gpuModel"] = model_keys.key(shape["gpuModel"])
    return shapes


def sparklines(jobs: list[Job]) -> dict[int, bytes]:
    """Returns each reviewed job's utilization over time, a byte a point, by our id."""
    stored = Review.objects.filter(job_id__in=_whole_job_ids(jobs)).values_list("job_id", "sparkline")
    of_parts = {our_id: result.sparkline for our_id, result in reviews.of_parts(jobs).items()}
    return {our_id: bytes(points or b"") for our_id, points in stored} | of_parts


def costliest_findings(jobs: list[Job]) -> dict[int, str]:
    """Returns the title of each job's costliest finding, by our id."""
    costliest_last = StoredFinding.objects.filter(job_id__in=_whole_job_ids(jobs)).order_by("gpu_seconds")
    titles = {our_id: TITLES[code] for our_id, code in costliest_last.values_list("job_id", "code")}
    for our_id, result in reviews.of_parts(jobs).items():
        if result.findings:
            titles[our_id] = TITLES[result.findings[0].code]
    return titles


def _whole_job_ids(jobs: list[Job]) -> list[int]:
    return [job.id for job in jobs if not job.is_part]


def finding_shape(advised: advice.Advised) -> FindingShape:
    finding = advised.finding
    return {
        "code": finding.code,
        "title": ALL_TITLES[finding.code],
        "message": finding.message,
        "advice": finding.advice,
        "gpuHours": figures.hours(finding.gpu_seconds),
        "sbatchLines": advised.sbatch_lines,
    }


def run_shape(run: Run) -> RunShape:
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
        "cpuEfficiencyPct": _cpu_efficiency(run),
        "requestedMemoryBytes": run.requested_memory,
        "peakMemoryBytes": run.peak_memory,
        "memoryEfficiencyPct": _memory_efficiency(run),
    }


def _cpu_efficiency(run: Run) -> float | None:
    if not run.cpu_seconds:  # Slurm adds CPU time up at the end
        return None
    elapsed_seconds = (run.end or 0) - (run.start or 0) - run.suspended_seconds
    return figures.percent(run.cpu_seconds, elapsed_seconds * (run.cpus or 0))


def _memory_efficiency(run: Run) -> float | None:
    if not run.peak_memory:
        return None
    return figures.percent(run.peak_memory, run.requested_memory or 0)


def _job_shape(job: Job, priced: Amounts | None, doubt: Doubt | None, waiting: Waiting | None) -> JobShape:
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
        "pendingReason": waiting["reason"] if waiting else "",
        "expectedStart": waiting["expectedStart"] if waiting else None,
    }


def device_name(device: Device) -> DeviceName:
    return {
        "node": device.node,
        "gpu": device.gpu,
        "migInstance": device.instance,
        "migProfile": device.profile,
        "uuid": device.uuid,
        "model": device.model,
    }


def _tenths(values: Floats) -> list[float | None]:
    """Returns the values rounded, with None for NaN."""
    return [None if math.isnan(value) else value for value in values.round(1).tolist()]


def device_shape(series: DeviceSeries) -> DeviceShape:
    mean = dict(enumerate(_tenths(means(series.values, axis=1)), start=MEANS))  # by channel
    return {
        **device_name(series.device),
        "memoryMiB": series.memory_mib,
        "measuredHours": figures.hours(float(series.values[Channel.MEASURED].sum())),
        "idleHours": figures.hours(float(series.values[Channel.IDLE].sum())),
        "avgUtilization": mean[Channel.UTILIZATION],
        "avgMemoryPct": mean[Channel.MEMORY],
        "avgPowerWatts": mean[Channel.POWER],
        "avgTemperatureC": mean[Channel.TEMPERATURE],
        "avgTensorPct": mean[Channel.TENSOR],
    }


def _series_shape(series: DeviceSeries) -> SeriesShape:
    return {
        **device_name(series.device),
        "utilization": _tenths(series.values[Channel.UTILIZATION]),
        "memoryPct": _tenths(series.values[Channel.MEMORY]),
        "powerWatts": _tenths(series.values[Channel.POWER]),
        "temperatureC": _tenths(series.values[Channel.TEMPERATURE]),
        "tensorPct": _tenths(series.values[Channel.TENSOR]),
    }


def timeline_shape(timeline: JobTimeline) -> TimelineShape:
    return {
        "stepSeconds": timeline.step * 60,
        "times": timeline.times,
        "devices": [_series_shape(series) for series in timeline.devices],
        "events": [_event_shape(xid) for xid in timeline.xids],
    }


def _event_shape(xid: XidEvent) -> EventShape:
    return {"time": times.iso(xid.time), "node": xid.node, "gpu": xid.gpu, "xid": xid.code}
