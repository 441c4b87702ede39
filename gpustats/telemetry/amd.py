"""What is particular to AMD's device-metrics-exporter: its names, its model labels and its partitions."""

import re
from collections.abc import Callable

from gpustats.accounting.devices import Device
from gpustats.accounting.fractions import PARTITIONS_BY_MODE
from gpustats.accounting.samples import Metric

PREFIXES = ("", "amd_")
# Where a card has several names for one metric, the first is used.
UNPREFIXED_METRICS = {
    "gpu_gfx_activity": Metric.UTILIZATION,
    "gpu_used_vram": Metric.MEMORY_USED,
    "gpu_total_vram": Metric.MEMORY_TOTAL,
    "gpu_power_usage": Metric.POWER,
    "gpu_package_power": Metric.POWER,
    "gpu_average_package_power": Metric.POWER,
    "gpu_junction_temperature": Metric.TEMPERATURE,
    "gpu_edge_temperature": Metric.TEMPERATURE,
    "gpu_energy_consumed": Metric.ENERGY,
}
METRICS = {prefix + name: metric for name, metric in UNPREFIXED_METRICS.items() for prefix in PREFIXES}
MODE_LABEL = "gpu_compute_partition_type"
PARTITION_LABEL = "gpu_partition_id"
FIRST_PARTITION = "0"
NOT_A_MODEL_NAME = re.compile(r"|n/?a|[0-9].*", re.IGNORECASE)  # 0x74a1, 102-G30211-0C
INDEX = re.compile(r"[0-9]{1,9}")


def device(cluster: str, node: str, label: Callable[[str], str]) -> Device:
    """Returns the device that a series' labels describe."""
    gpu = label("gpu_id")
    mode = label(MODE_LABEL).lower()
    model = _model(label)
    if mode not in PARTITIONS_BY_MODE:
        # Its UUID may be all zeros, and an MI250X's two dies share a serial number. Host and index tell them apart.
        return Device(cluster, node, gpu, "", model=model)

    serial = label("serial_number")
    # With the node's name, so that a serial number that is only a placeholder cannot merge two nodes' cards.
    card_id = f"{node}/{serial}" if re.search("[1-9]", serial) else ""
    partition = label(PARTITION_LABEL)
    if not (INDEX.fullmatch(gpu) and INDEX.fullmatch(partition)):
        return Device(cluster, node, gpu, card_id, gpu, mode, model)
    # A card goes by the index of its first partition.
    first_index = max(int(gpu) - int(partition), 0)
    return Device(cluster, node, str(first_index), card_id, partition, mode, model)


def _model(label: Callable[[str], str]) -> str:
    for name in (label("card_model"), label("card_series")):
        if not NOT_A_MODEL_NAME.fullmatch(name):
            return name
    return label("card_model")


def may_be_amd(uuid: str) -> bool:
    """Returns whether `device` could have given a card this UUID. NVIDIA's cards bring theirs."""
    return not uuid or "/" in uuid
