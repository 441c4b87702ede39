"""Checks of Slurm: that it answers, and that it and the job labels agree."""

import base64
import json
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.devices import Device
from gpustats.accounting.durations import in_words
from gpustats.doctor import labelling
from gpustats.doctor.verdicts import Verdict, count, some
from gpustats.lib import times
from gpustats.telemetry.probes import LatestSample
from jobs import gres, hostlist, sync
from jobs.errors import NotOffered
from jobs.record import ACTIVE, ENDING, Record
from jobs.source import Queue

HOOK_GRACE_SECONDS = 150  # for a prolog or an epilog to show in Prometheus
# Without the controller, accounting shows the jobs of this long.
RECENT_JOBS_SECONDS = 600
# A label that is this fresh counts as current.
FRESH_LABEL_SECONDS = 60
TOKEN_NOTICE_SECONDS = 7 * times.DAY


@dataclass(frozen=True)
class LabelsAndQueue:
    """The labels, read before the queue so that it holds every job which they name."""

    labels: list[LatestSample]
    read_at: float
    queue: Queue


def answers() -> Verdict:
    source = sync.configured()
    now = int(time.time())
    source.ping()
    saw = "sacct answers." if settings.SLURM_SOURCE == "sacct" else f"{settings.SLURM_URL} accepts the token."
    try:
        for cluster in settings.SLURM_CLUSTERS or [""]:
            source.history(now - 1, now, cluster)
    except NotOffered:
        return Verdict("warning", f"{saw} It offers no accounting, so past jobs get no owner.", "Set up slurmdbd.")
    has_static_token = settings.SLURM_SOURCE == "rest" and not settings.SLURM_TOKEN_FILE
    if has_static_token and (seconds_left := _token_expiry(settings.SLURM_API_TOKEN) - now) < TOKEN_NOTICE_SECONDS:
        fix = "Have cron renew it in GPUSTATS_SLURM_TOKEN_FILE; docs/admin/slurm.md says how."
        return Verdict("warning", f"{saw} It expires in {in_words(seconds_left)}.", fix)
    return Verdict("ok", saw)


def _token_expiry(token: str) -> float:
    """Returns when a JWT expires, and infinity for any other token."""
    try:
        payload = token.split(".")[1]
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return float(claims["exp"])
    except (ValueError, LookupError, TypeError):
        return float("inf")


def queue() -> Queue:
    source = sync.configured()
    now = int(time.time())
    try:
        return source.queue()
    except NotOffered:
        records = source.history(now - RECENT_JOBS_SECONDS, now)
        cluster = records[0].cluster if records else ""
        return Queue(cluster, records)


def _labels_of_cluster(observed: LabelsAndQueue) -> list[LatestSample]:
    """Returns the labels of the queue's cluster. Prometheus may hold others, and may call this one otherwise."""
    clusters = {series.device.cluster for series in observed.labels}
    if observed.queue.cluster and observed.queue.cluster in clusters:
        clusters = {observed.queue.cluster, ""}
    elif len(clusters) > 1:
        nodes = set()
        for record in observed.queue.records:
            nodes |= _nodes(record)
        clusters = {series.device.cluster for series in observed.labels if series.device.node.lower() in nodes}
    return [series for series in observed.labels if series.device.cluster in clusters]


def _nodes(record: Record) -> set[str]:
    return {node.lower() for node in hostlist.expand(record.nodes)}


def _list_by_node(jobs: dict[str, set[str]]) -> str:
    entries = [f"{node}: {some(ids)}" for node, ids in jobs.items()]
    return some(entries, between="; ")


def unlabelled_jobs(observed: LabelsAndQueue) -> Verdict:
    labels = _labels_of_cluster(observed)
    exporting = {series.device.node.lower() for series in labels}
    labelled = defaultdict(set)  # nodes, by raw id
    for series in labels:
        labelled[series.job_id].add(series.device.node.lower())
    running = [job for job in observed.queue.records if _should_be_labelled(job, observed.read_at)]
    is_narrowed = any(matcher.label != "cluster" for matcher in settings.CAPTURE_FILTER.matchers)
    missing = defaultdict(set)
    for job in running:
        nodes = _nodes(job)
        is_renamed = len(labelled[job.job_id]) >= len(nodes)  # the exporters name its nodes otherwise
        for node in nodes - labelled[job.job_id]:
            if node in exporting or not (is_narrowed or is_renamed):
                missing[node].add(job.job_id)
    if not missing:
        return Verdict("ok", f"Slurm runs {count(len(running), 'GPU job')}, and none lacks labelled samples.")
    saw = f"Slurm runs GPU jobs that have no labelled samples. {_list_by_node(missing)}."
    return Verdict("fault", saw, _unlabelled_fix(set(missing), labels))


def _should_be_labelled(job: Record, now: float) -> bool:
    has_had_time = (job.start or 0) <= now - HOOK_GRACE_SECONDS
    return job.state == "RUNNING" and has_had_time and bool(gres.gpus(job.alloc_tres, job.gres_detail))


def _unlabelled_fix(nodes: set[str], labels: list[LatestSample]) -> str:
    exporting = {series.device.node.lower() for series in labels}
    amd_nodes = labelling.amd_nodes(labels)
    fixes = []
    if hook_nodes := (nodes & exporting) - amd_nodes:
        check = "check Prolog and PrologFlags=Alloc in slurm.conf"
        fixes.append(f"On {some(hook_nodes)}, read {labelling.HOOKS_LOG}, and {check}.")
    # An older exporter ignores the files that the hooks write for instances.
    if any(labelling.is_mig(series) and series.device.node.lower() in hook_nodes for series in labels):
        fixes.append(labelling.MIG_VERSION_FIX)
    if nodes & amd_nodes:
        fixes.append(labelling.AMD_SETUP_FIX)
    if silent := nodes - exporting:
        fixes.append(f"No GPU series comes from {some(silent)}: start the exporter there, and have it scraped.")
    return " ".join(fixes)


def stale_labels(observed: LabelsAndQueue) -> Verdict:
    by_submit = sorted(observed.queue.records, key=lambda record: record.submit)
    latest_runs = {record.job_id: record for record in by_submit}
    labels = _labels_of_cluster(observed)
    stale = defaultdict(set)
    for series in labels:
        if series.job_id and _is_stale(series, latest_runs.get(series.job_id), observed.read_at):
            stale[series.device.node].add(series.job_id)
    if not stale:
        return Verdict("ok", "No label names a job that has ended.")
    fix = _stale_fix({node.lower() for node in stale}, labels)
    if not latest_runs:
        fix += " Slurm lists no job at all: if PrivateData hides them, give our Slurm user AdminLevel=Operator."
    return Verdict("fault", f"Labels name jobs that Slurm does not run. {_list_by_node(stale)}.", fix)


def _is_stale(series: LatestSample, run: Record | None, now: float) -> bool:
    """Whether the series still names its job, although the job's latest run is over."""
    if run is None:  # Slurm has forgotten it, so it ended minutes ago
        return series.time > now - FRESH_LABEL_SECONDS
    if run.state in ACTIVE or run.state in ENDING:
        return False
    ended_at = run.end or run.submit  # a requeued job waits from its new submit time
    return series.time > ended_at + HOOK_GRACE_SECONDS


def _stale_fix(nodes: set[str], labels: list[LatestSample]) -> str:
    amd_nodes = nodes & labelling.amd_nodes(labels)
    fixes = []
    if hook_nodes := nodes - amd_nodes:
        check = "check Epilog in slurm.conf, and start gpustats-reconcile.timer"
        fixes.append(f"On {some(hook_nodes)}, read {labelling.HOOKS_LOG}, {check}.")
    if amd_nodes:
        check = "check that Epilog runs AMD's own slurm-epilog.sh"
        fixes.append(f"On {some(amd_nodes)}, {check}, and delete those jobs' files in /var/run/exporter.")
    return " ".join(fixes)


def mig_labels(observed: LabelsAndQueue) -> Verdict:
    """Finds the sign of an exporter that labels by card: a job on all of a card's instances, beyond its allocation."""
    labels = _labels_of_cluster(observed)
    mig_series = [series for series in labels if labelling.is_mig(series)]
    if not mig_series:
        return Verdict("ok", "No card has MIG instances.")

    labels_by_job = defaultdict(list)
    for series in labels:
        labels_by_job[series.job_id].append(series)
    mig_series_by_node = defaultdict(list)
    for series in mig_series:
        mig_series_by_node[series.device.node].append(series)

    overlabelled = defaultdict(set)
    for job in observed.queue.records:
        allocated = sum(gres.gpus(job.alloc_tres, job.gres_detail).values())
        if job.state != "RUNNING" or not job.start or not allocated:
            continue
        # Earlier samples may be of an earlier run, or of the card's earlier instances.
        since = job.start + HOOK_GRACE_SECONDS
        labelled = _devices_since(labels_by_job[job.job_id], since)
        if len(labelled) <= allocated:
            continue
        for node in {device.node for device in labelled}:
            if _covers_a_card(labelled, _devices_since(mig_series_by_node[node], since)):
                overlabelled[node].add(job.job_id)

    if not overlabelled:
        return Verdict("ok", "No job's label covers a whole MIG card of which Slurm gave it only a part.")
    jobs = _list_by_node(overlabelled)
    saw = f"Jobs are labelled on every MIG instance of a card, although Slurm gave them fewer. {jobs}."
    fix = f"{labelling.MIG_VERSION_FIX} Older ones label by card. Upgrade it, and let only the hooks write its files."
    return Verdict("fault", saw, fix)


def _devices_since(all_series: list[LatestSample], since: float) -> set[Device]:
    return labelling.devices(series for series in all_series if series.time >= since)


def _covers_a_card(labelled: set[Device], instances: set[Device]) -> bool:
    """Whether some card has several instances, and all of them are labelled."""
    by_card = defaultdict(set)
    for instance in instances:
        by_card[instance.card].add(instance)
    return any(len(siblings) > 1 and siblings <= labelled for siblings in by_card.values())
