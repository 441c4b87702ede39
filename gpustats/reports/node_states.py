"""The state of each node and device, by the word of both its exporter and Slurm. What neither tells is unknown."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from django.conf import settings

from gpustats.accounting.devices import Device, NodeKey, short_name
from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.matching import EPILOG_GRACE_SECONDS
from gpustats.ledger import job_search
from gpustats.ledger.models import Job, Measurement, Node
from gpustats.ledger.supply.inventory import RETIRED_AFTER
from gpustats.ledger.supply.nodes import measured
from gpustats.lib import times
from gpustats.reports import live_nodes, node_jobs, slurm_nodes, tiers
from gpustats.reports.errors import Problem
from gpustats.reports.node_jobs import SlurmJob
from gpustats.reports.slurm_nodes import InSlurm
from gpustats.reports.tiers import Tier
from gpustats.telemetry import live
from gpustats.telemetry.live import DeviceNow

LABEL_MEMORY_DAYS = 7  # AMD's exporter, and some sites' hooks, give a free GPU no label at all
LABEL_LAG_SECONDS = EPILOG_GRACE_SECONDS + tiers.CACHE_SECONDS  # for which a label may outlive its job
SLURM_LAG_SECONDS = 180  # for which Slurm's record may outlive its job


class Use(StrEnum):
    IN_USE = "in-use"  # a job holds it, or something works on it
    IDLE = "idle"  # a job holds it, and does nothing with it
    FREE = "free"
    OUT = "out"  # it would be free, but Slurm starts no job on its node
    UNKNOWN = "unknown"


class Gap(StrEnum):
    """Why a node's devices are not all known."""

    NO_PROMETHEUS = "no-prometheus"
    NO_SAMPLES = "no-samples"
    NEVER_MEASURED = "never-measured"
    NO_LABELS = "no-labels"
    UNLABELLED_JOB = "unlabelled-job"
    MISSING_CARDS = "missing-cards"


@dataclass
class DeviceState:
    device: Device
    utilization: float | None = None
    memory: float | None = None
    raw_ids: list[str] = field(default_factory=list)  # of the jobs that hold it
    stale_ids: list[str] = field(default_factory=list)  # in its label, though those jobs have left
    is_silent: bool = False  # then all of the above is as it was last seen
    may_hide_job: bool = False  # having no label does not show that it has no job
    is_node_out: bool = False  # of service

    @property
    def use(self) -> Use:
        if self.is_silent:
            return Use.UNKNOWN
        if self.utilization is None:
            return Use.IN_USE if self.raw_ids else Use.UNKNOWN
        if self.utilization >= IDLE_BELOW:
            return Use.IN_USE
        if self.raw_ids:
            return Use.IDLE
        if self.may_hide_job:
            return Use.UNKNOWN
        return Use.OUT if self.is_node_out else Use.FREE


@dataclass
class NodeState:
    cluster: str
    name: str
    stored: Node | None = None
    is_retired: bool = False
    in_slurm: InSlurm | None = None
    devices: list[DeviceState] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    slurm_jobs: list[SlurmJob] = field(default_factory=list)
    labelled_jobs: dict[str, Job] = field(default_factory=dict)  # by raw id, whoever may see them

    @property
    def key(self) -> NodeKey:
        return self.cluster, self.name

    @property
    def out_of_service(self) -> str:
        """Slurm's state for it, such as "drained", or "" if it takes jobs."""
        return self.in_slurm.state if self.in_slurm else ""

    @property
    def model(self) -> str:
        return self.devices[0].device.model if self.devices else ""


class Nodes(NamedTuple):
    tier: Tier
    nodes: list[NodeState]


class CardCounts(NamedTuple):
    total: int
    used: int | None  # None if every card is unknown
    unknown: int


def all_nodes(label: str | None = None) -> Nodes:
    """Returns the nodes of one cluster label, or of all, in name order."""
    tier, devices = live_nodes.all_devices()
    known = _known_nodes(devices)
    nodes = [node for node in known.values() if not node.is_retired and label in (None, node.cluster)]
    _fill(nodes, known, tier, devices)
    return Nodes(tier, sorted(nodes, key=_natural_order))


def one_node(name: str, wanted_cluster: str | None) -> NodeState:
    """Returns the node of this name, in any letter case and with any domain. The wanted cluster's comes first."""
    tier, devices = live_nodes.all_devices()
    known = _known_nodes(devices)
    loose_name = short_name(name.strip(" /")).lower()
    candidates = [node for node in known.values() if node.name == name or node.name.lower() == loose_name]
    if not candidates:
        raise Problem(404, "No GPU has been seen on a node of that name.")

    def rank(node: NodeState) -> tuple[bool, bool, bool, NodeKey]:
        return node.cluster != wanted_cluster, node.is_retired, node.name != name, node.key

    node = min(candidates, key=rank)
    _fill([node], known, tier, devices)
    return node


def count_cards(nodes: Iterable[NodeState]) -> CardCounts | None:
    """Counts a card as in use if any of its devices is. Returns None if there is no card."""
    cards = set()
    used = set()
    unknown = set()
    for node in nodes:
        for state in node.devices:
            cards.add(state.device.card)
            if state.use in (Use.IN_USE, Use.IDLE):
                used.add(state.device.card)
            elif state.use is Use.UNKNOWN:
                unknown.add(state.device.card)
    if not cards:
        return None
    unknown -= used
    return CardCounts(total=len(cards), used=None if unknown == cards else len(used), unknown=len(unknown))


def _natural_order(node: NodeState) -> tuple[str, str]:
    """Returns a sort key that puts g2 before g10."""
    return node.cluster, re.sub(r"\d+", lambda digits: digits[0].zfill(12), node.name)


def _known_nodes(devices: list[DeviceNow]) -> dict[NodeKey, NodeState]:
    """Returns the nodes that are stored, have one of these devices or are in Slurm, with nothing filled in."""
    nodes = {}
    retired_before = time.time() - RETIRED_AFTER
    current_uuids = {now.device.uuid for now in devices} - {""}
    for stored, is_replaced in measured(**tiers.in_live_cluster("cluster")):
        may_be_renamed = stored.uuid in current_uuids  # and not yet captured under its new name
        is_outdated = stored.last_seen <= retired_before or not settings.HISTORY_ENABLED
        is_retired = is_replaced or may_be_renamed or is_outdated
        nodes[stored.cluster, stored.name] = NodeState(stored.cluster, stored.name, stored, is_retired)
    for key in {now.device.node_key for now in devices}:
        nodes.setdefault(key, NodeState(*key)).is_retired = False
    if settings.HISTORY_ENABLED:
        _add_slurms_nodes(nodes)
    return nodes


def _add_slurms_nodes(nodes: dict[NodeKey, NodeState]) -> None:
    live_cluster = tiers.in_live_cluster("cluster").get("cluster")
    for (label, name), in_slurm in slurm_nodes.by_node(nodes).items():
        if live_cluster in (None, label):
            node = nodes.setdefault((label, name), NodeState(label, name))
            node.in_slurm = in_slurm
            node.is_retired = False


def _fill(nodes: list[NodeState], known: dict[NodeKey, NodeState], tier: Tier, devices: list[DeviceNow]) -> None:
    """Gives the nodes their devices, jobs and gaps."""
    current = [] if tier == "database" else devices
    _add_devices(nodes, current, silence=Gap.NO_PROMETHEUS if tier == "database" else Gap.NO_SAMPLES)
    if settings.HISTORY_ENABLED:
        _add_jobs(nodes, known)

    without_labels = _without_labels(nodes, current)
    labelled_now = {raw_id for _, raw_id in live.by_job(current)}
    for node in nodes:
        for state in node.devices:
            state.is_node_out = bool(node.out_of_service)
        if node.gaps:
            continue  # it is silent
        if node.key in without_labels:
            node.gaps.append(Gap.NO_LABELS)
        elif _has_unlabelled_job(node, labelled_now):
            node.gaps.append(Gap.UNLABELLED_JOB)
        for state in node.devices:
            state.may_hide_job = bool(node.gaps)
        if missing := _missing_cards(node):
            node.gaps.append(Gap.MISSING_CARDS)
            node.devices = sorted(node.devices + missing, key=lambda state: state.device.order)


def _add_devices(nodes: list[NodeState], current: list[DeviceNow], silence: Gap) -> None:
    """Gives each node its current devices or, if it has none, those that it was last seen with."""
    reporting = {now.device.node_key for now in current}
    silent = [node.stored for node in nodes if node.stored and node.key not in reporting]
    by_node = defaultdict(list)
    for now in current + live_nodes.last_seen_devices(silent):
        by_node[now.device.node_key].append(now)

    for node in nodes:
        is_silent = node.key not in reporting
        for now in by_node[node.key]:
            state = DeviceState(now.device, now.utilization, now.memory, list(now.job_ids), is_silent=is_silent)
            node.devices.append(state)
        if is_silent:
            node.gaps.append(silence if node.stored else Gap.NEVER_MEASURED)
            node.devices += _missing_cards(node)


def _missing_cards(node: NodeState) -> list[DeviceState]:
    """Returns a silent device for each card that the node has had or Slurm gives it, and is not among its devices."""
    expected = node.stored.cards if node.stored else 0
    model = node.stored.model if node.stored else node.model
    has_instances = any(state.device.instance for state in node.devices)  # which Slurm may count as cards
    if node.in_slurm and not has_instances:
        expected = max(expected, node.in_slurm.cards)
        model = model or node.in_slurm.gres_type
    present = {state.device.gpu for state in node.devices}
    missing_count = max(expected - len(present), 0)
    unused_indices = [str(index) for index in range(expected) if str(index) not in present]
    missing = []
    for index in unused_indices[:missing_count]:
        device = Device(node.cluster, node.name, gpu=index, uuid="", model=model)
        missing.append(DeviceState(device, is_silent=True, is_node_out=bool(node.out_of_service)))
    return missing


def _add_jobs(nodes: list[NodeState], known: dict[NodeKey, NodeState]) -> None:
    """Adds Slurm's jobs, and takes the jobs that have left off the devices whose labels still name them."""
    running = node_jobs.running_by_node(known)
    requeued_ids = {job.our_id for jobs in running.values() for job in jobs if job.is_requeued}
    labels = {(node.cluster, raw_id) for node in nodes for state in node.devices for raw_id in state.raw_ids}
    labelled_jobs = node_jobs.labelled_jobs(labels)

    for node in nodes:
        node.slurm_jobs = running.get(node.key, [])
        ids_here = {job.our_id for job in node.slurm_jobs}
        for state in node.devices:
            for raw_id in list(state.raw_ids):
                job = labelled_jobs.get((node.cluster, raw_id))
                if not job:
                    continue
                node.labelled_jobs[raw_id] = job
                has_ended = job_search.has_ended_in_slurm(job)
                has_moved = job.id in requeued_ids and job.id not in ids_here
                if not (has_ended or has_moved):
                    continue
                state.raw_ids.remove(raw_id)
                has_just_ended = has_ended and job.end > time.time() - LABEL_LAG_SECONDS
                if not state.is_silent and not has_just_ended:
                    state.stale_ids.append(raw_id)


def _without_labels(nodes: list[NodeState], current: list[DeviceNow]) -> set[NodeKey]:
    """Returns the reporting nodes whose series have no job label now, and have named no job lately."""
    reporting = {now.device.node_key for now in current}
    labelled = {now.device.node_key for now in current if now.has_job_label}
    unlabelled = {node.key for node in nodes} & (reporting - labelled)
    if unlabelled and settings.HISTORY_ENABLED:
        unlabelled -= tiers.cached("nodes with job labels", _lately_labelled)
    return unlabelled


def _lately_labelled() -> set[NodeKey]:
    recent = Measurement.objects.filter(hour__gte=time.time() - LABEL_MEMORY_DAYS * times.DAY)
    return set(recent.exclude(raw_id="").values_list("cluster", "node").distinct())


def _has_unlabelled_job(node: NodeState, labelled_now: set[str]) -> bool:
    """Returns whether Slurm gives a job more of the node's devices than name it."""
    device_counts = Counter(raw_id for state in node.devices for raw_id in state.raw_ids)
    for job in node.slurm_jobs:
        was_labelled_lately = (job.last_seen or 0) > time.time() - SLURM_LAG_SECONDS
        has_just_ended = was_labelled_lately and job.raw_id not in labelled_now
        if device_counts[job.raw_id] < job.least_devices and not has_just_ended:
            return True
    return False
