"""What each exporter calls its metrics and labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from gpustats.accounting.devices import Device, is_address, short_name
from gpustats.accounting.samples import Metric, Source
from gpustats.telemetry import amd

Labels = Mapping[str, str]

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

HOST_LABELS = ("Hostname", "hostname", "exported_Hostname", "exported_hostname", "instance", "exported_instance")
LOOPBACK = ("localhost", "127.0.0.1", "::1")
JOB_ID = re.compile(r"0*([1-9][0-9]{0,17})")


def names(*metrics: Metric) -> list[str]:
    return [name for name, metric in METRICS.items() if metric in metrics]


def query_groups() -> list[list[str]]:
    """The names to ask for together: those of each NVIDIA metric, then all of AMD's."""
    by_metric: dict[Metric, list[str]] = defaultdict(list)
    for name, metric in NVIDIA.items():
        by_metric[metric].append(name)
    # A partition's activity depends on the other series of its card, so they must come in one reply.
    return [*by_metric.values(), list(AMD)]


def describe(labels: Labels, metric_name: str) -> Source:
    # Prometheus renames an exporter's label when the scrape configuration sets the same one.
    own = {**labels, **{name[9:]: value for name, value in labels.items() if name.startswith("exported_") and value}}

    def label(name: str) -> str:
        return own[name].replace("\0", "").strip() if name in own else ""

    hostname = label("Hostname")
    if not hostname or short_name(hostname).lower() in LOOPBACK:
        hostname = label("hostname") or hostname
    node = _node(hostname, label("instance"))
    cluster = (labels.get("cluster") or label("cluster") or label("cluster_name")).replace("\0", "")
    if metric_name in AMD:
        return Source(amd.device(cluster, node, label), job_id(label("job_id")))
    uuid = label("UUID") or label("uuid")
    # An instance's own UUID says nothing of its card.
    uuid = uuid if uuid.removeprefix("GPU-").strip("0-") and not uuid.startswith("MIG-") else ""
    instance = label("GPU_I_ID")
    profile = label("GPU_I_PROFILE") if instance else ""
    device = Device(cluster, node, label("gpu") or uuid, uuid, instance, profile, label("modelName"))
    return Source(device, job_id(label("hpc_job")))


class Sources:
    """Describes each set of labels once, however many metrics carry it."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.indices: dict[tuple[str, ...], int] = {}

    def index(self, labels: Labels, metric_name: str) -> int:
        found = self.indices.setdefault((*labels, *labels.values()), len(self.sources))
        if found == len(self.sources):
            self.sources.append(describe(labels, metric_name))
        return found


def job_id(text: str) -> str:
    found = JOB_ID.fullmatch(text.strip())
    return found[1] if found else ""


@lru_cache(maxsize=16_384)
def _node(hostname: str, instance: str) -> str:
    name = short_name(hostname)
    if name and name.lower() not in LOOPBACK:
        return name.replace(",", "_")
    host = re.sub(r":\d+$", "", instance.rpartition("://")[2].partition("/")[0]).strip("[]")
    return short_name(host).replace(",", "_") or name or "unknown"


def one_cluster_each(sources: list[Source], first_seen: Sequence[float], last_seen: Sequence[float]) -> list[Source]:
    """A card that is published under two cluster labels at once counts under the one that sorts first."""
    if len({source.device.cluster for source in sources} - {""}) < 2:
        return sources
    times: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for (device, _), first, last in zip(sources, first_seen, last_seen, strict=True):
        if device.uuid and device.cluster and first <= last:
            since, until = times[device.uuid].get(device.cluster, (first, last))
            times[device.uuid][device.cluster] = min(first, since), max(last, until)
    chosen = {
        (uuid, label): min(other for other, (since, until) in own.items() if since <= last and first <= until)
        for uuid, own in times.items()
        if len(own) > 1
        for label, (first, last) in own.items()
    }
    return [
        Source(one.device._replace(cluster=label), one.job_id)
        if (label := chosen.get((one.device.uuid, one.device.cluster)))
        else one
        for one in sources
    ]


def unify(sources: list[Source], last_seen: Sequence[float]) -> list[Source]:
    """Gives every source of one card the same description, whatever became of its labels."""
    sources = _with_cluster_of_node(sources)
    seen: dict[Device, float] = {}
    for source, moment in zip(sources, last_seen, strict=True):
        seen[source.device] = max(moment, seen.get(source.device, moment))

    def rank(device: Device) -> tuple[bool, bool, bool, float, Device]:
        is_first_partition = device.is_partition and device.instance == amd.FIRST_PARTITION
        return bool(device.cluster), not is_address(device.node), is_first_partition, seen[device], device

    ranked = sorted(seen, key=rank)
    uuid_at = {one[:3]: one.uuid for one in ranked if one.uuid}
    cluster_of = {one.uuid: one.cluster for one in ranked if one.uuid}

    def card(device: Device) -> tuple[str, ...]:
        uuid = device.uuid or uuid_at.get(device[:3])
        return (device.cluster or cluster_of[uuid], uuid) if uuid else device[:3]

    cards = {one: card(one) for one in ranked}
    best = {key: one for one, key in cards.items()}
    models = {key: one.model for one, key in cards.items() if one.model}
    unified = {
        one: Device(*best[key][:3], best[key].uuid or uuid_at.get(one[:3], ""), *one[4:6], models.get(key, ""))
        for one, key in cards.items()
    }
    return [Source(unified[source.device], source.job_id) for source in sources]


def _with_cluster_of_node(sources: list[Source]) -> list[Source]:
    """AMD's cluster_name comes from the job, so an idle card takes the one that its node's jobs have."""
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


def identify(result: list[dict[str, Any]]) -> Iterator[tuple[str, Source, list[tuple[float, str]]]]:
    """Each series' metric name, source and samples, for an instant or a range query. Takes the name off its labels."""
    names = [series["metric"].pop("__name__") for series in result]
    samples = [series.get("values") or [series["value"]] for series in result]
    known = Sources()
    sources = [known.sources[known.index(series["metric"], name)] for series, name in zip(result, names, strict=True)]
    return zip(names, unify(sources, [own[-1][0] for own in samples]), samples, strict=True)
