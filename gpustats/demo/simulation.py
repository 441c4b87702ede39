"""Every sample of the simulated cluster, for any range of time."""

from functools import lru_cache

from gpustats.demo import dcgm_exporter, node_exporter
from gpustats.demo.hardware import NODES
from gpustats.demo.series import DAY, SCRAPE_SECONDS, Series
from gpustats.demo.workload import runs_between


def samples(start: float, end: float) -> list[Series]:
    """The samples in [start, end). A series that crosses midnight UTC comes in one piece for each day."""
    days = range(int(start // DAY), int(end // DAY) + 1)
    near = (one for day in days for one in _day(day) if one.times[0] < end and one.times[-1] >= start)
    return [piece for one in near if len((piece := one.between(start, end)).times)]


@lru_cache(maxsize=2)
def _day(day: int) -> list[Series]:
    runs = runs_between(day * DAY - SCRAPE_SECONDS, (day + 1) * DAY)
    series: list[Series] = []
    for node in NODES:
        here = [run for run in runs if node in run.nodes]
        series += [*node_exporter.publish(node, here, day), *dcgm_exporter.publish(node, here, day)]
    return series
