"""Checks of Slurm: that it answers, and that it and the job labels agree."""

import base64
import json
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings

from gpustats import times
from gpustats.accounting.words import in_words
from gpustats.doctor.verdicts import Verdict, count, some
from gpustats.telemetry.probes import Sighting
from jobs import gres, hostlist, sync
from jobs.errors import NotOffered
from jobs.record import ACTIVE, ENDING, Record
from jobs.source import Queue

GRACE = 150  # seconds for a prolog or an epilog to show in Prometheus
TOKEN_NOTICE = 7 * times.DAY
HOOKS_LOG = "`journalctl -t gpustats-hooks`"


@dataclass(frozen=True)
class Both:
    """The labels, read before the queue so that it holds every job which they name."""

    labels: list[Sighting]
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
        mend = "Have cron renew it in GPUSTATS_SLURM_TOKEN_FILE; docs/slurm.md says how."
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


def _own_labels(both: Both) -> list[Sighting]:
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
    mends = []
    if unmapped := missing.keys() & exporting:
        mends.append(f"On {some(unmapped)}, read {HOOKS_LOG}, and check Prolog and PrologFlags=Alloc in slurm.conf.")
    if silent := missing.keys() - exporting:
        mends.append(f"No GPU series comes from {some(silent)}: start the exporter there, and have it scraped.")
    return Verdict("fault", f"Slurm runs GPU jobs that have no labelled samples. {_by_node(missing)}.", " ".join(mends))


def stale_labels(both: Both) -> Verdict:
    latest = {one.job_id: one for one in sorted(both.queue.records, key=lambda one: one.submit)}
    stale = defaultdict(set)
    for one in _own_labels(both):
        record = latest.get(one.job_id)
        if not one.job_id or (record and record.state in ACTIVE | ENDING):
            continue
        # A requeued job waits from its new submit time. One that Slurm has forgotten ended minutes ago.
        cutoff = (record.end or record.submit) + GRACE if record else both.read_at - 60
        if one.time > cutoff:
            stale[one.device.node].add(one.job_id)
    if not stale:
        return Verdict("ok", "No label names a job that has ended.")
    mend = f"On those nodes, read {HOOKS_LOG}, check Epilog in slurm.conf, and start gpustats-reconcile.timer."
    if not latest:
        mend += " Slurm lists no job at all: if PrivateData hides them, give our Slurm user AdminLevel=Operator."
    return Verdict("fault", f"Labels name jobs that Slurm does not run. {_by_node(stale)}.", mend)
