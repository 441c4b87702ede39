"""DCGM 4.6's metric names give the same figures as the older ones."""

import pytest

from gpustats.telemetry import dialects
from gpustats.telemetry.reader import GROUPS
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, window
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T

NEW_NAMES = {
    "DCGM_FI_DEV_GPU_UTIL": "DCGM_FI_DEV_GPU_UTIL_RATIO",
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": "DCGM_FI_PROF_TENSOR_UTIL_RATIO",
    "DCGM_FI_DEV_POWER_USAGE": "DCGM_FI_DEV_BOARD_POWER_WATTS",
    "DCGM_FI_DEV_GPU_TEMP": "DCGM_FI_DEV_GPU_TEMP_CELSIUS",
    "DCGM_FI_DEV_XID_ERRORS": "DCGM_FI_DEV_XID_ERROR",
}


@pytest.mark.parametrize("keeps_old_names", [False, True])
def test_new_names_measure_the_same(keeps_old_names):
    series = publish([Run("1", gpus("a") + gpus("b", mig=("3g.40gb", 1)), T, T + HOUR, 70, all_metrics=True)])
    series = [(labels, samples) for labels, samples in series if labels["__name__"] in dialects.METRICS]
    renamed = [
        (labels | {"__name__": NEW_NAMES.get(labels["__name__"], labels["__name__"])}, samples)
        for labels, samples in series
    ]
    expected = window(series, T, T + HOUR)
    measured = window(renamed + series if keeps_old_names else renamed, T, T + HOUR)
    assert len(expected.nodes) == 2
    assert measured.measurements == expected.measurements
    assert [node.timeline for node in measured.nodes.values()] == [node.timeline for node in expected.nodes.values()]


def test_both_names_of_a_metric_are_read_in_one_query():
    for old_name, new_name in NEW_NAMES.items():
        assert [old_name, new_name] in GROUPS
