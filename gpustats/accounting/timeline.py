"""The per-device, per-minute record, and its stored form."""

import zlib
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import orjson
from numpy.typing import NDArray

from gpustats.accounting.devices import Device
from gpustats.accounting.samples import Floats


class Channel(IntEnum):
    SEEN = 0  # seconds of the minute, like the next two
    MEASURED = 1
    IDLE = 2
    UTILIZATION = 3  # means, from here on
    MEMORY = 4
    POWER = 5
    TEMPERATURE = 6
    TENSOR = 7


# Stored data depends on all of these. A new layout needs a new FORMAT, and a reader for the old one.
FORMAT = b"\x01"
SCALE = np.array([10, 10, 10, 2, 2, 1, 1, 2])[:, None]
UNKNOWN = 0xFFFF


@dataclass(frozen=True)
class Track:
    """One device while the same job ids were on it. `values` is channels × minutes, NaN where unknown."""

    device: Device
    job_ids: tuple[str, ...]
    memory_mib: int | None
    first_minute: int  # since the epoch
    values: Floats


def quantize(values: Floats) -> NDArray[np.uint16]:
    return np.asarray(np.nan_to_num(np.rint(values * SCALE), nan=UNKNOWN), "<u2")


def pack(heads: list[tuple[Device, tuple[str, ...], int | None]], values: NDArray[np.uint16]) -> bytes:
    """Format byte, then deflated: a JSON line per chunk, and tracks × channels × minutes, low bytes before high."""
    head = orjson.dumps([[*device[2:], job_ids, memory] for device, job_ids, memory in heads])
    planes = values.reshape(-1).view(np.uint8).reshape(-1, 2).T.tobytes()
    return FORMAT + zlib.compress(head + b"\n" + planes, 6)


def unpack(cluster: str, node: str, start: int, data: bytes) -> list[Track]:
    head, _, planes = zlib.decompress(data[1:]).partition(b"\n")
    heads = orjson.loads(head)
    low, high = np.frombuffer(planes, np.uint8).reshape(2, len(heads), len(Channel), -1)
    stored = low | high.astype(np.uint16) << 8
    values = np.where(stored == UNKNOWN, np.nan, stored / SCALE)
    return [
        Track(Device(cluster, node, *device), tuple(job_ids), memory, start // 60, rows)
        for (*device, job_ids, memory), rows in zip(heads, values, strict=True)
    ]
