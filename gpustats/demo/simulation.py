"""Every sample of the simulated cluster, for any range of time."""

from functools import lru_cache

from gpustats.demo import dcgm_exporter, node_exporter
from gpustats.demo.hardware import NODES
from gpustats.demo.series import DAY, SCRAPE_SECONDS, Series
from gpustats.demo.workload import runs_between


def samples(start: float, end: float) -> list[Series]:
    """Returns the samples in [start, end). A series that crosses midnight UTC comes in a part for each day."""
    in_range = []
    for day in range(int(start // DAY), int(end // DAY) + 1):
        for series in _day(day):
            if series.times[0] >= end or series.times[-1] < start:
                continue
            part = series.between(start, end)
            if len(part.times):
                in_range.append(part)
    return in_range


@lru_cache(maxsize=2)
def _day(day: int) -> list[Series]:
    runs = runs_between(day * DAY - SCRAPE_SECONDS, (day + 1) * DAY)
    series: list[Series] = []
    for node in NODES:
        node_runs = [run for run in runs if node in run.nodes]
        series += node_exporter.publish(node, node_runs, day)
        series += dcgm_exporter.publish(node, node_runs, day)
    return series
