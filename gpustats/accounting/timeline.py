"""The per-device, per-minute record, and its stored form."""

import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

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


# Stored data depends on these three, on Channel and on Device's fields.
# A change to any of them needs a new FORMAT, and a reader for the old one.
FORMAT = b"\x01"
STEPS_PER_UNIT = np.array([10, 10, 10, 2, 2, 1, 1, 2])[:, None]  # by channel: 10 stores tenths
UNKNOWN = 0xFFFF


class UnknownFormatError(Exception):
    """A stored timeline that this version cannot read."""


class TrackHead(NamedTuple):
    """What is stored of a track beside its values."""

    device: Device
    job_ids: tuple[str, ...]
    memory_mib: int | None


@dataclass(frozen=True)
class Track:
    """One device while the same job ids were on it. `values` is channels × minutes, NaN where unknown."""

    device: Device
    job_ids: tuple[str, ...]
    memory_mib: int | None
    first_minute: int  # since the epoch
    values: Floats


def quantize(values: Floats) -> NDArray[np.uint16]:
    """Returns the values as the whole numbers that are stored."""
    steps = np.rint(values * STEPS_PER_UNIT)
    return np.asarray(np.where(np.isnan(steps), UNKNOWN, steps), "<u2")


def pack(heads: list[TrackHead], values: NDArray[np.uint16]) -> bytes:
    """Returns the stored form of one node's tracks. `values` is tracks × channels × minutes.

    After the format byte, all is deflated: the heads as a line of JSON, every value's low byte, then every high byte.
    """
    rows = []
    for device, job_ids, memory_mib in heads:
        _cluster, _node, *device_fields = device  # those two have columns of their own
        rows.append([*device_fields, job_ids, memory_mib])
    byte_pairs = values.reshape(-1).view(np.uint8).reshape(-1, 2)
    return FORMAT + zlib.compress(orjson.dumps(rows) + b"\n" + byte_pairs.T.tobytes(), 6)


def unpack(cluster: str, node: str, start: int, data: bytes) -> list[Track]:
    """Returns the tracks that `pack` stored."""
    if not data.startswith(FORMAT):
        raise UnknownFormatError(
            f"A timeline of node {node} is in format {data[:1].hex() or '(none)'}, and this version reads only"
            f" {FORMAT.hex()}; run the version of gpustats that wrote it, or restore the database from a backup."
        )
    json_line, _, value_bytes = zlib.decompress(data[1:]).partition(b"\n")
    rows = orjson.loads(json_line)
    low_bytes, high_bytes = np.frombuffer(value_bytes, np.uint8).reshape(2, len(rows), len(Channel), -1)
    steps = low_bytes | (high_bytes.astype(np.uint16) << 8)
    values = np.where(steps == UNKNOWN, np.nan, steps / STEPS_PER_UNIT)
    tracks = []
    for row, track_values in zip(rows, values, strict=True):
        *device_fields, job_ids, memory_mib = row
        device = Device(cluster, node, *device_fields)
        tracks.append(Track(device, tuple(job_ids), memory_mib, start // 60, track_values))
    return tracks
