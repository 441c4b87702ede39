"""Encodes series for Prometheus's remote-write protocol: a protobuf WriteRequest in a snappy block."""

import struct
from functools import lru_cache

import numpy as np

from gpustats.demo.series import Series

HEADERS = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}

# A Sample has a fixed size while its time takes six varint bytes, which holds from 1971 to 2109.
SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


def encode(all_series: list[Series]) -> bytes:
    packed_samples = _samples(all_series)
    messages = []
    position = 0
    for series in all_series:
        size = len(series.times) * SAMPLE.itemsize
        labels = b"".join(_label(name, value) for name, value in sorted(series.labels.items()))
        messages.append(_field(1, labels + packed_samples[position : position + size]))
        position += size
    return _snappy_block(b"".join(messages))


def _snappy_block(body: bytes) -> bytes:
    """Wraps the body as a single uncompressed literal."""
    return _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body


def _samples(all_series: list[Series]) -> bytes:
    """Encodes the samples of all the series at once."""
    seconds = np.concatenate([series.times for series in all_series])
    milliseconds = (seconds * 1000).round().astype(np.int64)
    samples = np.empty(len(milliseconds), SAMPLE)
    samples["head"] = b"\x12\x10\x09"  # field 2, of 16 bytes, which starts with a double
    samples["value"] = np.concatenate([series.values for series in all_series])
    samples["tag"] = b"\x10"  # then a varint: seven bits a byte, and the top bit set in all but the last
    samples["time"] = (milliseconds[:, None] >> np.arange(0, 42, 7)) & 127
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
