"""Stores long jobs quickly, as one measured hour over and over. It runs inside the product's shell."""

from dataclasses import replace

from gpustats.ledger import lock, upkeep
from gpustats.ledger.ingest import store
from gpustats.ledger.linking.job_writer import Changes
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR, MIDNIGHT


def shifted(window, seconds):
    nodes = {}
    for key, node in window.nodes.items():
        moved = [
            replace(m, hour=m.hour + seconds, first=m.first + seconds, last=m.last + seconds) for m in node.measurements
        ]
        nodes[key] = replace(node, measurements=moved)
    return replace(window, start=window.start + seconds, end=window.end + seconds, nodes=nodes)


def add_jobs(jobs: dict[str, tuple[int, int]]) -> None:
    """Takes the nodes and the hours of each raw id. They end one after the other, so that no hour has two."""
    end = MIDNIGHT
    for raw_id, (node_count, hours) in jobs.items():
        start = end - hours * HOUR
        nodes = [f"j{raw_id}n{number}" for number in range(node_count)]
        devices = [device for node in nodes for device in ledger.gpus(node, 8)]
        run = Run(raw_id, devices, start - 900, start + HOUR + 900, lambda gpu, t: 70 + hash((gpu, t)) % 30, watts=None)
        first_hour = ledger.window(publish([run]), start, start + HOUR)
        reads = [store.HourRead(shifted(first_hour, hour * HOUR), "bench") for hour in range(hours)]
        with lock.writing() as state:
            store.replace_several(state, reads, Changes(), overwrite=False)
        ledger.record(raw_id, start, end, ",".join(nodes), f"gres/gpu={len(devices)}")
        end = start
    upkeep.catch_up()
