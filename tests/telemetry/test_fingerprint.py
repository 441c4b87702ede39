import pytest

from gpustats.telemetry import selectors
from gpustats.telemetry.client import Prometheus
from gpustats.telemetry.reader import Reader


@pytest.mark.parametrize(
    ("headers", "label_filter", "stored"),
    [
        ({}, "", "4c8db51a049a"),
        ({"X-Scope-OrgID": "hpc"}, 'job=~"dcgm.*", cluster="é"', "10c84dae39b4"),
    ],
)
def test_the_fingerprint_is_the_one_that_databases_hold(settings, headers, label_filter, stored):
    """The values are those of commit dd8b193. With any others, every stored hour seems to be from another source."""
    settings.PROMETHEUS_HEADERS = headers
    with Reader(Prometheus("http://me:pw@127.0.0.1:9090/"), selectors.parse(label_filter)) as reader:
        assert reader.fingerprint == stored
