"""One node as a caller may see it: other people's jobs have no id or name."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from django.conf import settings

from gpustats.access.callers import Caller, visible_jobs
from gpustats.ledger import job_search
from gpustats.ledger.models import Job, XidEvent
from gpustats.lib import times
from gpustats.reports import node_states
from gpustats.reports.node_states import DeviceState, NodeState

RECENT_DAYS = 30
RECENT_JOBS = 20
RECENT_XIDS = 10
XID_BANNER_SECONDS = times.DAY


class Label(NamedTuple):
    """A job that a device's label names."""

    raw_id: str  # "" if the caller may not see it
    job: Job | None
    is_stale: bool


class DeviceRow(NamedTuple):
    state: DeviceState
    labels: list[Label]


@dataclass(frozen=True)
class NodeDetail:
    node: NodeState
    rows: list[DeviceRow]
    running: list[Job]  # those that the caller may see
    has_hidden_jobs: bool


class Xids(NamedTuple):
    new: list[XidEvent]
    earlier: list[XidEvent]


def read(name: str, wanted_cluster: str | None, caller: Caller) -> NodeDetail:
    node = node_states.one_node(name, wanted_cluster)
    running_ids = _running_ids(node)
    labelled_ids = {job.id for job in node.labelled_jobs.values()}
    visible = {}
    if settings.HISTORY_ENABLED:
        on_node = visible_jobs(caller).filter(id__in=running_ids | labelled_ids)
        visible = {job.id: job for job in on_node if not job.has_moved_on}

    rows = []
    for state in node.devices:
        labels = []
        for raw_id in state.raw_ids + state.stale_ids:
            stored = node.labelled_jobs.get(raw_id)
            job = visible.get(stored.id) if stored else None
            shown_id = raw_id if job or caller.sees_everything else ""
            labels.append(Label(shown_id, job, is_stale=raw_id in state.stale_ids))
        rows.append(DeviceRow(state, labels))

    running = [job for job in visible.values() if job.id in running_ids]
    running.sort(key=lambda job: (job.start, job.raw_id))
    return NodeDetail(node, rows, running, has_hidden_jobs=len(running) < len(running_ids))


def _running_ids(node: NodeState) -> set[int]:
    """Returns our ids of the jobs that run on the node, by the word of Slurm or of its labels."""
    our_ids = {job.our_id for job in node.slurm_jobs}
    for state in node.devices:
        for raw_id in state.raw_ids:
            job = node.labelled_jobs.get(raw_id)
            if job and not job.is_complete and not state.is_silent:
                our_ids.add(job.id)
    return our_ids


def recent_jobs(detail: NodeDetail, caller: Caller) -> list[Job]:
    """Returns the newest jobs that have run on the node, without those that still do."""
    node = detail.node
    recent = job_search.JobFilter(node=node.name, start=time.time() - RECENT_DAYS * times.DAY)
    on_node = recent.apply(visible_jobs(caller)).filter(label__in={"", node.cluster})
    others = on_node.exclude(id__in=[job.id for job in detail.running])
    return list(job_search.ordered(others, "-start")[:RECENT_JOBS])


def xids(node: NodeState) -> Xids:
    now = time.time()
    recent = XidEvent.objects.filter(cluster=node.cluster, node=node.name, time__gt=now - RECENT_DAYS * times.DAY)
    events = list(recent.order_by("-time")[:RECENT_XIDS])
    new_since = now - XID_BANNER_SECONDS
    return Xids(
        new=[event for event in events if event.time > new_since],
        earlier=[event for event in events if event.time <= new_since],
    )
