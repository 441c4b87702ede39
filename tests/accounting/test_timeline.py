"""The timeline's stored format. If these fail, the change needs a new format byte and a reader for the old one."""

import zlib
from math import nan

import numpy as np
import pytest

from gpustats.accounting.devices import Device
from gpustats.accounting.timeline import Channel, TrackHead, UnknownFormatError, pack, quantize, unpack

STORED = bytes.fromhex(
    "01789c8b8e563250d251720f08d53504d246406c9cae6762909e0464391a1a0025a395cc816c0ba5581d1303434ba3d858ae"
    "089d60061e86f5ff03fe5bfc77fcaff99f8991890108fe33fc67fc0f220157b017a5"
)
DEVICE = Device(cluster="east", node="n1", gpu="0", uuid="GPU-1", instance="2", profile="3g.40gb", model="A100")
MINUTES = {
    Channel.SEEN: [60, 30],
    Channel.MEASURED: [59.5, 0],
    Channel.IDLE: [1.2, 0],
    Channel.UTILIZATION: [87.5, nan],
    Channel.MEMORY: [40, nan],
    Channel.POWER: [312, nan],
    Channel.TEMPERATURE: [65, nan],
    Channel.TENSOR: [20.5, nan],
}
VALUES = np.array([MINUTES[channel] for channel in Channel])


def test_fields_and_channels_keep_their_order_and_number():
    assert Device._fields == ("cluster", "node", "gpu", "uuid", "instance", "profile", "model")
    names = ["SEEN", "MEASURED", "IDLE", "UTILIZATION", "MEMORY", "POWER", "TEMPERATURE", "TENSOR"]
    assert [(channel.value, channel.name) for channel in Channel] == list(enumerate(names))


def test_stored_bytes_are_read():
    (track,) = unpack("east", "n1", 7200, STORED)
    assert (track.device, track.job_ids, track.memory_mib, track.first_minute) == (DEVICE, ("7", "8"), 40192, 120)
    np.testing.assert_array_equal(track.values, VALUES)


def test_the_same_content_is_written():
    packed = pack([TrackHead(DEVICE, ("7", "8"), 40192)], quantize(VALUES[None]))
    assert packed[0] == STORED[0]
    assert zlib.decompress(packed[1:]) == zlib.decompress(STORED[1:])  # builds of zlib compress differently


@pytest.mark.parametrize(("data", "named"), [(b"\x02" + STORED[1:], "02"), (b"", "(none)")])
def test_another_format_is_refused_by_name(data, named):
    with pytest.raises(UnknownFormatError) as refusal:
        unpack("east", "n1", 7200, data)
    assert f"node n1 is in format {named}, and this version reads only 01;" in str(refusal.value)
