"""A cluster that is read in shards gives what it gives when read whole."""

import pytest

from gpustats.ledger.ingest import fetch, shards
from gpustats.ledger.models import Node
from gpustats.telemetry.client import Prometheus, PrometheusError
from tests.support import services
from tests.support.cluster import Run, publish, relabel
from tests.support.ledger import gpus
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor


def ran(job_id, devices, utilization=50):
    return publish([Run(job_id, devices, T - 600, T + HOUR + 600, utilization, watts=None)])


@pytest.fixture(scope="module")
def source():
    series = ran("1", [device for node in "abcd" for device in gpus(node, 2)])
    series += relabel(ran("2", gpus("e")), instance="10.0.0.5:9400") + ran("2", gpus("e"))  # scraped twice
    series += relabel(ran("3", gpus("f")), drop=("instance",))
    series += relabel(ran("4", gpus("g")), instance="g.(x)|b:9400")
    series += sensor(XID, "1", gpus("d")[0], -600, HOUR, lambda t: 79 * (t > 1800))
    with services.prometheus() as url:
        services.write(url, series)
        yield url


@pytest.fixture(autouse=True)
def site(db, settings, source):
    settings.PROMETHEUS_URL = source
    for name in "abc":
        Node.objects.create(name=name, first_seen=T, last_seen=T, cards=2)


def read(settings, shard_nodes, start=T, end=T + HOUR):
    """Returns the figures of each hour, and the exporters of each shard."""
    settings.SHARD_NODES = shard_nodes
    asked = []

    def read_all(reader, wanted):
        asked.extend(shard.instances for shard in wanted)
        return shards.read_in_turn(reader, wanted)

    with fetch.reader() as reader, shards.read_by(read_all):
        return list(map(figures, shards.request(reader, start, end)())), asked


def figures(window):
    nodes = {key: (node.measurements, node.timeline, node.capacity.tolist()) for key, node in window.nodes.items()}
    return nodes, window.xids, window.dropped, window.longest_interval


@pytest.mark.parametrize(("shard_nodes", "shard_count"), [(1, 8), (2, 5)])
def test_shards_give_the_same_figures(settings, shard_nodes, shard_count):
    whole, asked = read(settings, 100)
    assert not asked
    ((nodes, xids, _, _),) = whole
    assert sorted(name for _, name in nodes) == list("abcdefg") and len(xids) == 1
    sharded, asked = read(settings, shard_nodes)
    assert len(asked) == shard_count
    assert sharded == whole


@pytest.mark.parametrize("shard_nodes", [2, 100])
def test_a_minute_across_the_hour_gives_what_its_two_parts_do(settings, shard_nodes):
    before, _ = read(settings, 100, T - 40, T)
    after, _ = read(settings, 100, T, T + 20)
    assert len(before[0][0]) == len(after[0][0]) == 7
    assert read(settings, shard_nodes, T - 40, T + 20)[0] == before + after


def test_a_server_that_lists_no_exporters_is_read_whole(settings, monkeypatch):
    whole, _ = read(settings, 100)
    fetch_reply = Prometheus.fetch

    def queries_only(server, path, *arguments, **options):
        if path != "query":
            raise PrometheusError("It answered 404")
        return fetch_reply(server, path, *arguments, **options)

    monkeypatch.setattr(Prometheus, "fetch", queries_only)
    assert read(settings, 1) == (whole, [])
