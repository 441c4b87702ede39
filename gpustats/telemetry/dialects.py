"""What each exporter calls its metrics and labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gpustats.accounting.devices import Device, is_address, short_name
from gpustats.accounting.samples import Metric, Source
from gpustats.telemetry import amd

Labels = Mapping[str, str]
Sample = tuple[float, str]  # epoch seconds, and the value as Prometheus writes it

NVIDIA = {
    "DCGM_FI_DEV_GPU_UTIL": Metric.UTILIZATION,
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": Metric.ENGINE,
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": Metric.TENSOR,
    "DCGM_FI_DEV_FB_USED": Metric.MEMORY_USED,
    "DCGM_FI_DEV_FB_FREE": Metric.MEMORY_FREE,
    "DCGM_FI_DEV_POWER_USAGE": Metric.POWER,
    "DCGM_FI_DEV_GPU_TEMP": Metric.TEMPERATURE,
    "DCGM_FI_DEV_XID_ERRORS": Metric.XID,
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": Metric.ENERGY,
}
# DCGM 4.6 renamed these, with the same units. A site's counters file may list either name, or both.
NVIDIA |= {
    "DCGM_FI_DEV_GPU_UTIL_RATIO": Metric.UTILIZATION,  # 0 to 100, in spite of its name
    "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": Metric.ENGINE,
    "DCGM_FI_PROF_TENSOR_UTIL_RATIO": Metric.TENSOR,
    "DCGM_FI_DEV_BOARD_POWER_WATTS": Metric.POWER,
    "DCGM_FI_DEV_GPU_TEMP_CELSIUS": Metric.TEMPERATURE,
    "DCGM_FI_DEV_XID_ERROR": Metric.XID,
}
AMD = amd.METRICS
METRICS = NVIDIA | AMD
SCALES = dict.fromkeys(Metric, 1) | {Metric.ENGINE: 100, Metric.TENSOR: 100}

USUAL_HOST_LABELS = ("Hostname", "hostname")
HOST_LABELS = (*USUAL_HOST_LABELS, "exported_Hostname", "exported_hostname", "instance", "exported_instance")
RENAMED = "exported_"  # what Prometheus puts before an exporter's label, if the scrape configuration sets the same one
LOOPBACK = ("localhost", "127.0.0.1", "::1")
JOB_ID = re.compile(r"0*([1-9][0-9]{0,17})")


def names(*metrics: Metric) -> list[str]:
    return [name for name, metric in METRICS.items() if metric in metrics]


def query_groups() -> list[list[str]]:
    """Returns the names to ask for together: those of each NVIDIA metric, then all of AMD's."""
    by_metric: dict[Metric, list[str]] = defaultdict(list)
    for name, metric in NVIDIA.items():
        by_metric[metric].append(name)
    # A partition's activity depends on the other series of its card, so they must come in one reply.
    return [*by_metric.values(), list(AMD)]


def describe(labels: Labels, metric_name: str) -> Source:
    """Returns the device and the job that a series' labels name."""
    exporter_labels = labels
    if RENAMED in "".join(labels):  # seldom, and this is the quickest way to tell
        renamed = {name: value for name, value in labels.items() if value and name.startswith(RENAMED)}
        exporter_labels = {**labels, **{name.removeprefix(RENAMED): value for name, value in renamed.items()}}

    def label(name: str) -> str:
        value = exporter_labels.get(name)
        return value.replace("\0", "").strip() if value else ""

    hostname = label("Hostname")
    if _says_nothing(hostname):
        hostname = label("hostname") or hostname
    node = _node(hostname, label("instance"))
    cluster = labels.get("cluster") or label("cluster") or label("cluster_name")
    cluster = cluster.replace("\0", "")
    if metric_name in AMD:
        return Source(amd.device(cluster, node, label), job_id(label("job_id")))

    uuid = _card_uuid(label("UUID") or label("uuid"))
    instance = label("GPU_I_ID")
    profile = label("GPU_I_PROFILE") if instance else ""
    device = Device(cluster, node, label("gpu") or uuid, uuid, instance, profile, label("modelName"))
    return Source(device, job_id(label("hpc_job")))


def _card_uuid(uuid: str) -> str:
    """Returns "" for a UUID that says nothing of the card: all zeros, or a MIG instance's."""
    is_all_zeros = not uuid.removeprefix("GPU-").strip("0-")
    return "" if is_all_zeros or uuid.startswith("MIG-") else uuid


class Sources:
    """Describes each set of labels once, however many metrics carry it."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.indices: dict[tuple[str, ...], int] = {}

    def index(self, labels: Labels, metric_name: str) -> int:
        """Returns where these labels' source is in `sources`, and adds it if it is new."""
        index = self.indices.setdefault((*labels, *labels.values()), len(self.sources))
        if index == len(self.sources):
            self.sources.append(describe(labels, metric_name))
        return index


def job_id(text: str) -> str:
    """Returns the raw id in a label's value, or "" if it names no job."""
    match = JOB_ID.fullmatch(text.strip())
    return match[1] if match else ""


def says_no_job(labels: Labels) -> bool:
    """Returns whether the job label is 0, which the hooks write for a free device."""
    label = labels.get("exported_hpc_job") or labels.get("hpc_job", "")
    return label.strip() == "0"


@lru_cache(maxsize=16_384)
def _says_nothing(hostname: str) -> bool:
    return not hostname or short_name(hostname).lower() in LOOPBACK


@lru_cache(maxsize=16_384)
def _node(hostname: str, instance: str) -> str:
    """Returns the node's name: the exporter's host name or, if that says nothing, the address that was scraped."""
    name = short_name(hostname)
    if name and name.lower() not in LOOPBACK:
        return name.replace(",", "_")
    _, _, address = instance.rpartition("://")
    host_and_port, _, _ = address.partition("/")
    host = re.sub(r":\d+$", "", host_and_port).strip("[]")
    return short_name(host).replace(",", "_") or name or "unknown"


class Span(NamedTuple):
    first: float
    last: float

    def overlaps(self, other: "Span") -> bool:
        return self.first <= other.last and other.first <= self.last


def one_cluster_each(sources: list[Source], first_seen: Sequence[float], last_seen: Sequence[float]) -> list[Source]:
    """Moves a card that is published under two cluster labels at once to the label that sorts first."""
    clusters = {source.device.cluster for source in sources if source.device.cluster}
    if len(clusters) < 2:
        return sources

    spans_by_uuid: dict[str, dict[str, Span]] = defaultdict(dict)
    for (device, _), first, last in zip(sources, first_seen, last_seen, strict=True):
        if device.uuid and device.cluster and first <= last:
            spans = spans_by_uuid[device.uuid]
            span = spans.get(device.cluster) or Span(first, last)
            spans[device.cluster] = Span(min(first, span.first), max(last, span.last))

    chosen = {}
    for uuid, spans in spans_by_uuid.items():
        if len(spans) > 1:
            for cluster, span in spans.items():
                chosen[uuid, cluster] = min(other for other in spans if spans[other].overlaps(span))

    moved = []
    for source in sources:
        if chosen_cluster := chosen.get((source.device.uuid, source.device.cluster)):
            source = Source(source.device._replace(cluster=chosen_cluster), source.job_id)
        moved.append(source)
    return moved


def unify(sources: list[Source], last_seen: Sequence[float]) -> list[Source]:
    """Gives every source of one card the same description, whatever became of its labels."""
    sources = _with_cluster_of_node(sources)
    devices = _worst_described_first(sources, last_seen)

    # Later entries replace earlier ones, so each of these ends up with the best description.
    uuid_at = {device.position: device.uuid for device in devices if device.uuid}
    cluster_of = {device.uuid: device.cluster for device in devices if device.uuid}
    card_of: dict[Device, tuple[str, ...]] = {}
    best_of_card = {}
    model_of_card = {}
    for device in devices:
        uuid = device.uuid or uuid_at.get(device.position)
        if uuid:
            card_of[device] = (device.cluster or cluster_of[uuid], uuid)
        else:
            card_of[device] = device.position
        card = card_of[device]
        best_of_card[card] = device
        if device.model:
            model_of_card[card] = device.model

    unified = {}
    for device, card in card_of.items():
        best = best_of_card[card]
        uuid = best.uuid or uuid_at.get(device.position, "")
        model = model_of_card.get(card, "")
        unified[device] = Device(best.cluster, best.node, best.gpu, uuid, device.instance, device.profile, model)
    return [Source(unified[source.device], source.job_id) for source in sources]


def _worst_described_first(sources: list[Source], last_seen: Sequence[float]) -> list[Device]:
    """Sorts the devices. The best has a cluster label and a host name, is a first partition, and was seen last."""
    latest: dict[Device, float] = {}
    for source, moment in zip(sources, last_seen, strict=True):
        latest[source.device] = max(moment, latest.get(source.device, moment))

    def rank(device: Device) -> tuple[bool, bool, bool, float, Device]:
        is_first_partition = device.is_partition and device.instance == amd.FIRST_PARTITION
        return bool(device.cluster), not is_address(device.node), is_first_partition, latest[device], device

    return sorted(latest, key=rank)


def _with_cluster_of_node(sources: list[Source]) -> list[Source]:
    """Gives an idle AMD card the cluster that its node's jobs have, since AMD's cluster_name comes from the job."""
    clusters_of_node: dict[str, set[str]] = defaultdict(set)
    for device, _ in sources:
        if device.cluster and amd.may_be_amd(device.uuid):
            clusters_of_node[device.node].add(device.cluster)
    placed = []
    for source in sources:
        device = source.device
        clusters = clusters_of_node.get(device.node, set())
        if len(clusters) == 1 and not device.cluster and not source.job_id and amd.may_be_amd(device.uuid):
            source = Source(device._replace(cluster=min(clusters)), "")
        placed.append(source)
    return placed


def samples_of(series: dict[str, Any]) -> list[Sample]:
    """Returns the samples of a series from a range query or an instant query."""
    samples: list[Sample] = series.get("values") or [series["value"]]
    return samples


def identify(result: list[dict[str, Any]]) -> Iterator[tuple[str, Source, list[Sample]]]:
    """Returns each series' metric name, source and samples. Takes the name off its labels."""
    known = Sources()
    metric_names = []
    sources = []
    samples_by_series = []
    last_seen = []
    for series in result:
        name = series["metric"].pop("__name__")
        index = known.index(series["metric"], name)
        samples = samples_of(series)
        last_moment, _ = samples[-1]
        metric_names.append(name)
        sources.append(known.sources[index])
        samples_by_series.append(samples)
        last_seen.append(last_moment)
    return zip(metric_names, unify(sources, last_seen), samples_by_series, strict=True)
