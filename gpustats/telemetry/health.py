"""Reads the health counters. Prometheus thins them to one value a period, and leaves out the zeros."""

from collections import defaultdict
from concurrent.futures import Executor
from itertools import chain

import numpy as np

from gpustats.accounting.devices import Device, NodeKey
from gpustats.accounting.health.counters import CHECKS, CUMULATIVE, HIGHEST_COUNT, Counter, Values
from gpustats.accounting.health.minutes import CardMinutes
from gpustats.accounting.health.signs import PERIOD, Check, Place
from gpustats.accounting.samples import Metric
from gpustats.telemetry import amd, dialects
from gpustats.telemetry.client import Prometheus, Series
from gpustats.telemetry.screening import screen
from gpustats.telemetry.selectors import Filter, Matcher, literal

# DCGM has renamed several of these, and a site's counters file may list either name.
NVIDIA = {
    "DCGM_FI_DEV_SM_CLOCK": Counter.CLOCK,
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": Counter.CLOCK_REASONS,
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": Counter.CLOCK_REASONS,
    "DCGM_FI_DEV_THERMAL_VIOLATION": Counter.THERMAL_VIOLATION,
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": Counter.REMAP_FAILURE,
    "DCGM_FI_DEV_ROW_REMAP_FAILED": Counter.REMAP_FAILURE,
    "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": Counter.UNCORRECTABLE_ROWS,
    "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL": Counter.UNCORRECTABLE_ROWS,
    "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS": Counter.CORRECTABLE_ROWS,
    "DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL": Counter.CORRECTABLE_ROWS,
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": Counter.DOUBLE_BIT_ERRORS,
    "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL": Counter.DOUBLE_BIT_ERRORS,
    "DCGM_FI_DEV_PCIE_REPLAY_COUNTER": Counter.PCIE_REPLAYS,
    "DCGM_FI_DEV_PCIE_REPLAY_TOTAL": Counter.PCIE_REPLAYS,
} | dict.fromkeys(dialects.names(Metric.XID), Counter.XID)
AMD = {
    prefix + name: counter
    for name, counter in [
        ("gpu_ecc_uncorrect_total", Counter.DOUBLE_BIT_ERRORS),
        ("pcie_replay_count", Counter.PCIE_REPLAYS),
    ]
    for prefix in amd.PREFIXES
}
COUNTERS = NVIDIA | AMD
NODE_LABELS = ("cluster", "exported_cluster", "cluster_name", *dialects.HOST_LABELS)
TIMEOUT_SECONDS = 60
MOST_NAMED_EXPORTERS = 200  # past this, asking for all is quicker than the pattern


def names(*counters: Counter) -> list[str]:
    return [name for name, counter in COUNTERS.items() if counter in counters]


def checks_by_node(server: Prometheus, label_filter: Filter, start: float, end: float) -> dict[NodeKey, Check]:
    """Returns what each node's counters let us check, between two moments."""
    latest = f"last_over_time({label_filter.select(names(*CHECKS))}[{round(end - start)}s])"
    query = f"count by (__name__, {', '.join(NODE_LABELS)}) ({latest} <= {HIGHEST_COUNT})"
    checks: dict[NodeKey, Check] = defaultdict(lambda: Check(0))
    for series in _ask(server, "query", {"query": query, "time": str(end)}):
        name = series["metric"]["__name__"]
        checks[_device(series, name).node_key] |= CHECKS[COUNTERS[name]]
    return dict(checks)


def checks_of(checks: dict[NodeKey, Check], node_key: NodeKey) -> Check:
    """Looks a node up in what `checks_by_node` gave. AMD's idle nodes name no cluster."""
    _, node = node_key
    return checks.get(node_key) or checks.get(("", node), Check(0))


class CounterReader:
    """Reads the counters of some cards, over their whole periods."""

    def __init__(self, server: Prometheus, label_filter: Filter, cards: CardMinutes, pool: Executor) -> None:
        self.server = server
        self.pool = pool
        self.filter = label_filter
        self.cards = cards
        self.values = Values(cards)
        self.exporters: dict[int, set[str]] = defaultdict(set)  # the `instance` labels of each card's row
        self.row_by_place = {place: row for row, place in enumerate(cards.places)}
        self.row_by_card = {place.card: row for row, place in enumerate(cards.places)}
        self.row_by_position = {}
        for row, place in enumerate(cards.places):
            for cluster in (place.cluster, ""):  # AMD's idle cards name no cluster
                self.row_by_position[cluster, place.node, place.gpu] = row

    def read(self) -> Values:
        start = self.cards.start
        # The upper quartile, which neither a pause in the work nor a blank value moves.
        clocks = f"quantile_over_time(0.75, {self.filter.select(names(Counter.CLOCK))}[{PERIOD}s])"
        reasons = f"{self.filter.select(names(Counter.CLOCK_REASONS))} > 1"  # 1 is idle
        errors = f"{self.filter.select(names(Counter.XID, Counter.REMAP_FAILURE, *CUMULATIVE))} > 0"
        for result in self.pool.map(self._fetch, (clocks, reasons, errors), (start + PERIOD, start + PERIOD, start)):
            self._add(result)

        # A count that appears may have risen from 0, or be an old one that was out of sight.
        exporters = set(chain.from_iterable(self.exporters[row] for row in self.values.rows_without_a_past()))
        if exporters:
            pattern = "|".join(map(literal, sorted(exporters))) if len(exporters) <= MOST_NAMED_EXPORTERS else ".*"
            counts = self.filter.select(names(*CUMULATIVE), Matcher("instance", "=~", pattern))
            self._add(self.pool.submit(self._fetch, counts, self.values.first_moment).result())
        return self.values

    def _fetch(self, query: str, first_moment: int) -> list[Series]:
        last_moment = self.cards.start + self.cards.periods * PERIOD
        form = {"query": query, "start": str(first_moment), "end": str(last_moment), "step": str(PERIOD)}
        return _ask(self.server, "query_range", form)

    def _add(self, result: list[Series]) -> None:
        rows: dict[Counter, list[int]] = defaultdict(list)
        samples: dict[Counter, list[dialects.Sample]] = defaultdict(list)
        for series in result:
            name = series["metric"].get("__name__", "")
            row = self._row(_device(series, name))
            if row is not None:
                counter = COUNTERS.get(name, Counter.CLOCK)  # whose name the function drops
                rows[counter] += [row] * len(series["values"])
                samples[counter] += series["values"]
                self.exporters[row].add(series["metric"].get("instance", ""))
        for counter, pairs in samples.items():
            numbers = np.array(pairs, np.float64).ravel()
            self.values.add(counter, rows[counter], numbers[0::2], numbers[1::2])

    def _row(self, device: Device) -> int | None:
        """Finds a series' card, whose labels may say less than those of its other series."""
        place = Place.of(device)
        if place in self.row_by_place:
            return self.row_by_place[place]
        return self.row_by_card.get(place.card) if device.uuid else self.row_by_position.get(device.position)


def _ask(server: Prometheus, path: str, form: dict[str, str]) -> list[Series]:
    return screen(server.decode(server.fetch(path, form | {"nocache": "1"}, TIMEOUT_SECONDS))).readable


def _device(series: Series, name: str) -> Device:
    dialect_name = next(iter(dialects.AMD)) if name in AMD else name
    return dialects.describe(series["metric"], dialect_name).device
