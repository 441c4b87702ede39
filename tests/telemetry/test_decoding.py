import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustats.accounting.samples import Metric
from gpustats.telemetry.decoding import Decoder, NotAReply

UTIL = "DCGM_FI_DEV_GPU_UTIL"
POWER = "DCGM_FI_DEV_POWER_USAGE"


def series(values, name=UTIL, **labels):
    return {"metric": {"Hostname": "a", "__name__": name, "gpu": "0"} | labels, "values": values}


def reply(*result, **layout):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}, **layout).encode()


def decoded(body, metric=Metric.UTILIZATION):
    """Each sample's node, time in milliseconds and value."""
    decoder = Decoder()
    decoder.add(body, 0, 2_000_000_000)
    samples = decoder.samples()
    column = samples.column(metric)
    nodes = [samples.sources[index].device.node for index in column.source]
    return list(zip(nodes, column.time.tolist(), column.value.tolist(), strict=True))


@pytest.mark.parametrize("layout", [dict(separators=(",", ":")), {}, dict(indent="\t", separators=(" ,\r", " : "))])
@pytest.mark.parametrize("odd", ["NaN", "+Inf", "-Inf", "1e-07", "1e+21", "9223372036854775794", "1" + "0" * 30])
def test_any_value_in_any_spacing_is_read_as_python_reads_it(layout, odd):
    body = reply(series([[1.5, "7"], [31, odd]]), series([[1.7e9, "0.25"]], Hostname="b"), **layout)
    first, (node, moment, value), last = decoded(body)
    assert (first, node, moment, last) == (("a", 1500, 7), "a", 31_000, ("b", 1_700_000_000_000, 0.25))
    expected = np.float32(np.clip(float(odd), -1e30, 1e30))
    assert math.isnan(value) if odd == "NaN" else value == expected


@given(st.integers(1, 2 * 10**12), st.floats(-1e20, 1e20))
def test_no_digit_is_lost(milliseconds, value):
    body = reply(series([[milliseconds / 1000, repr(value)]]))
    assert decoded(body) == [("a", milliseconds, np.float32(value))]


def test_empty_series_and_results_shift_nothing():
    body = reply(series([]), series([[1, "5"]], Hostname="b"), series(None, Hostname="c"))
    assert decoded(body) == [("b", 1000, 5)]
    assert decoded(reply(series([]))) == decoded(reply()) == decoded(b'{"data":{"result":null}}') == []


def test_labels_that_look_like_json_stay_text():
    tricks = {'x"__name__': POWER, "y": f'","__name__":"{POWER}"}},"values":[[9,"9"]]', "z": "__name__"}
    tricky = {"metric": tricks | {"__name__": UTIL, "Hostname": "[a]"}, "values": [[1, "5"]]}
    assert decoded(reply(tricky)) == [("[a]", 1000, 5)]


def test_a_label_that_is_not_utf8_costs_only_its_letter():
    body = reply(series([[1, "5"]], Hostname="a#")).replace(b"#", b"\xff")
    assert decoded(body) == [("a\ufffd", 1000, 5)]


def test_metrics_with_the_same_labels_share_a_source_even_beside_histograms():
    mixed = series([[1, "90"]], POWER) | {"histograms": [[2, {"count": "1", "buckets": [[0, "1", "2", "1"]]}]]}
    decoder = Decoder()
    decoder.add(reply(series([[1, "5"]]), mixed), 0, 10)
    samples = decoder.samples()
    assert len(samples.sources) == len(decoder.unreadable) == 1
    assert samples.column(Metric.POWER).value.tolist() == [90]


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b"[]", b'{"status":"error","error":"boom"}', reply(series([[1, "5"], [2, "6"]]))[:-12]],
)
def test_what_is_no_result_is_refused(body):
    with pytest.raises(NotAReply):
        decoded(body)


@pytest.mark.parametrize("values", [[[1, "high"]], [[1]], [[1, "2", "3"]], [[1, None]], [[1, ""]], [1, "2"], "12"])
def test_what_is_no_list_of_samples_is_refused(values):
    with pytest.raises(ValueError):
        decoded(reply(series(values)))
