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

GRACE = 150  # seconds for a prolog or an epilog to show in Prometheus
TOKEN_NOTICE = 7 * times.DAY


@dataclass(frozen=True)
class Both:
    """The labels, read before the queue so that it holds every job which they name."""

    labels: list[LatestSample]
    read_at: float
    queue: Queue


def answers() -> Verdict:
    source, now = sync.configured(), int(time.time())
    source.ping()
    saw = "sacct answers." if settings.SLURM_SOURCE == "sacct" else f"{settings.SLURM_URL} accepts the token."
    try:
        for cluster in settings.SLURM_CLUSTERS or [""]:
            source.history(now - 1, now, cluster)
    except NotOffered:
        return Verdict("warning", f"{saw} It offers no accounting, so past jobs get no owner.", "Set up slurmdbd.")
    is_fixed = settings.SLURM_SOURCE == "rest" and not settings.SLURM_TOKEN_FILE
    if is_fixed and (left := _expiry(settings.SLURM_API_TOKEN) - now) < TOKEN_NOTICE:
        mend = "Have cron renew it in GPUSTATS_SLURM_TOKEN_FILE; docs/admin/slurm.md says how."
        return Verdict("warning", f"{saw} It expires in {in_words(left)}.", mend)
    return Verdict("ok", saw)


def _expiry(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return float("inf")


def queue() -> Queue:
    source, now = sync.configured(), int(time.time())
    try:
        return source.queue()
    except NotOffered:
        records = source.history(now - 600, now)
        return Queue(next((one.cluster for one in records), ""), records)


def _own_labels(both: Both) -> list[LatestSample]:
    """Prometheus may hold other clusters, and its name for this one may not be Slurm's."""
    names = {one.device.cluster for one in both.labels}
    if both.queue.cluster in names - {""}:
        names = {both.queue.cluster, ""}
    elif len(names) > 1:
        nodes = {node for record in both.queue.records for node in _nodes(record)}
        names = {one.device.cluster for one in both.labels if one.device.node.lower() in nodes}
    return [one for one in both.labels if one.device.cluster in names]


def _nodes(record: Record) -> set[str]:
    return {node.lower() for node in hostlist.expand(record.nodes)}


def _by_node(jobs: dict[str, set[str]]) -> str:
    return some((f"{node}: {some(ids)}" for node, ids in jobs.items()), "; ")


def unlabelled_jobs(both: Both) -> Verdict:
    labels = _own_labels(both)
    exporting = {one.device.node.lower() for one in labels}
    labelled = defaultdict(set)
    for one in labels:
        labelled[one.job_id].add(one.device.node.lower())
    running = [
        one
        for one in both.queue.records
        if one.state == "RUNNING" and (one.start or 0) <= both.read_at - GRACE
        if gres.gpus(one.alloc_tres, one.gres_detail)
    ]
    is_narrowed = any(one.label != "cluster" for one in settings.CAPTURE_FILTER.matchers)
    missing = defaultdict(set)
    for job in running:
        nodes = _nodes(job)
        is_renamed = len(labelled[job.job_id]) >= len(nodes)  # the exporters name its nodes otherwise
        for node in nodes - labelled[job.job_id]:
            if node in exporting or not (is_narrowed or is_renamed):
                missing[node].add(job.job_id)
    if not missing:
        return Verdict("ok", f"Slurm runs {count(len(running), 'GPU job')}, and none lacks labelled samples.")
    saw = f"Slurm runs GPU jobs that have no labelled samples. {_by_node(missing)}."
    return Verdict("fault", saw, _unlabelled_fix(set(missing), labels))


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


def stale_labels(both: Both) -> Verdict:
    latest = {one.job_id: one for one in sorted(both.queue.records, key=lambda one: one.submit)}
    labels = _own_labels(both)
    stale = defaultdict(set)
    for one in labels:
        record = latest.get(one.job_id)
        if not one.job_id or (record and record.state in ACTIVE | ENDING):
            continue
        # A requeued job waits from its new submit time. One that Slurm has forgotten ended minutes ago.
        cutoff = (record.end or record.submit) + GRACE if record else both.read_at - 60
        if one.time > cutoff:
            stale[one.device.node].add(one.job_id)
    if not stale:
        return Verdict("ok", "No label names a job that has ended.")
    fix = _stale_fix({node.lower() for node in stale}, labels)
    if not latest:
        fix += " Slurm lists no job at all: if PrivateData hides them, give our Slurm user AdminLevel=Operator."
    return Verdict("fault", f"Labels name jobs that Slurm does not run. {_by_node(stale)}.", fix)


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


def mig_labels(both: Both) -> Verdict:
    """Finds the sign of an exporter that labels by card: a job on all of a card's instances, beyond its allocation."""
    labels = _own_labels(both)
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
    for job in both.queue.records:
        allocated = sum(gres.gpus(job.alloc_tres, job.gres_detail).values())
        if job.state != "RUNNING" or not job.start or not allocated:
            continue
        # Earlier samples may be of an earlier run, or of the card's earlier instances.
        since = job.start + GRACE
        labelled = _devices_since(labels_by_job[job.job_id], since)
        if len(labelled) <= allocated:
            continue
        for node in {device.node for device in labelled}:
            if _covers_a_card(labelled, _devices_since(mig_series_by_node[node], since)):
                overlabelled[node].add(job.job_id)

    if not overlabelled:
        return Verdict("ok", "No job's label covers a whole MIG card of which Slurm gave it only a part.")
    saw = (
        f"Jobs are labelled on every MIG instance of a card, although Slurm gave them fewer. {_by_node(overlabelled)}."
    )
    fix = f"{labelling.MIG_VERSION_FIX} Older ones label by card. Upgrade it, and let only the hooks write its files."
    return Verdict("fault", saw, fix)


def _devices_since(all_series: list[LatestSample], since: float) -> set[Device]:
    """The devices with a sample from then on. A card does not count beside its instances."""
    devices = {series.device for series in all_series if series.time >= since}
    partitioned = {device.card for device in devices if device.instance}
    return {device for device in devices if device.instance or device.card not in partitioned}


def _covers_a_card(labelled: set[Device], instances: set[Device]) -> bool:
    """Whether some card has several instances, and all of them are labelled."""
    by_card = defaultdict(set)
    for instance in instances:
        by_card[instance.card].add(instance)
    return any(len(siblings) > 1 and siblings <= labelled for siblings in by_card.values())
