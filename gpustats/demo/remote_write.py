"""Encodes series for Prometheus's remote-write protocol: a protobuf WriteRequest in a snappy block."""

import struct
from functools import lru_cache

import numpy as np

from gpustats.demo.series import Series

HEADERS = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}

# A Sample has a fixed size while its time takes six varint bytes, which holds from 1971 to 2109.
SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


def encode(series: list[Series]) -> bytes:
    packed = _samples(series)
    parts, position = [], 0
    for one in series:
        size = len(one.times) * SAMPLE.itemsize
        labels = b"".join(_label(*pair) for pair in sorted(one.labels.items()))
        parts.append(_field(1, labels + packed[position : position + size]))
        position += size
    body = b"".join(parts)
    return _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body  # one uncompressed literal


def _samples(series: list[Series]) -> bytes:
    milliseconds = (np.concatenate([one.times for one in series]) * 1000).round().astype(np.int64)
    samples = np.empty(len(milliseconds), SAMPLE)
    samples["head"], samples["tag"] = b"\x12\x10\x09", b"\x10"
    samples["value"] = np.concatenate([one.values for one in series])
    samples["time"] = milliseconds[:, None] >> np.arange(0, 42, 7) & 127
    samples["time"][:, :5] |= 128
    return samples.tobytes()


@lru_cache(maxsize=4096)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])
