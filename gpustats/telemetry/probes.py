"""The questions that `gpustats doctor` puts to Prometheus."""

import re
from dataclasses import dataclass
from time import time

import requests

from gpustats.accounting import readings
from gpustats.accounting.devices import Device
from gpustats.accounting.samples import CEILINGS, Metric
from gpustats.telemetry import dialects, live, partitions
from gpustats.telemetry.client import PrometheusError, Series, prometheus
from gpustats.telemetry.screening import screen
from gpustats.telemetry.selectors import Filter, Matcher

TIMEOUT = 10
USE = dialects.names(*readings.USE)
JOB_LABELS = ("hpc_job", "exported_hpc_job", "job_id", "exported_job_id")
CLUSTER_RULE, OUR_RULE = "cluster:gpu_count:total", "gpustats:device:fraction"
UNITS = {"y": 365 * 86_400, "w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


@dataclass(frozen=True)
class LatestSample:
    """A series and its latest sample."""

    name: str
    labels: dict[str, str]
    device: Device
    job_id: str
    time: float
    value: float | None  # None if it is blank or out of range

    @property
    def metric(self) -> Metric:
        return dialects.METRICS[self.name]

    @property
    def job_label(self) -> str:
        """As the exporter wrote it."""
        label = "job_id" if self.name in dialects.AMD else "hpc_job"
        return self.labels.get("exported_" + label) or self.labels.get(label, "")


def _ask(expression: str) -> list[Series]:
    server = prometheus()
    # Without `nocache`, VictoriaMetrics answers as of 30 s ago.
    return server.decode(server.fetch("query", {"query": expression, "nocache": "1"}, TIMEOUT))


def _count(selector: str) -> int:
    return sum(int(float(series["value"][1])) for series in _ask(f"count({selector})"))


def _values(label: str, selector: str) -> list[str]:
    return sorted(series["metric"].get(label, "") for series in _ask(f"count by ({label}) ({selector})"))


def server_time() -> float:
    """The time by Prometheus's clock."""
    result = _ask("vector(time())")
    if not result or "value" not in result[0]:
        raise PrometheusError(f"{prometheus().url} did not answer as Prometheus does; check PROMETHEUS_URL.")
    return float(result[0]["value"][1])


def clock_skew() -> float:
    """Seconds by which Prometheus's clock is ahead of ours, at the least."""
    before = time()
    theirs = server_time()
    return theirs - min(max(theirs, before), time())


def utilization_series(chosen: Filter) -> int:
    return _count(chosen.select(USE))


def metric_names() -> list[str]:
    return _values("__name__", Filter().select(list(dialects.METRICS)))


def label_values(label: str) -> list[str]:
    return [value for value in _values(label, Filter().select(USE)) if value]


def exporters_down() -> list[str]:
    """Targets of the scrape jobs that give GPU series, or are named as if they should."""
    known = f"up == 0 and on (job) count by (job) ({Filter().select(USE)})"
    return _values("instance", f'({known}) or up{{job=~"(?i).*dcgm.*"}} == 0')


def had_job_label(chosen: Filter) -> bool:
    """In the last day."""
    return any(_count(f"last_over_time({chosen.select(USE, Matcher(one, '!=', ''))}[1d])") for one in JOB_LABELS)


def recorded_rules(chosen: Filter) -> set[str]:
    by_cluster = Filter(tuple(one for one in chosen.matchers if one.label == "cluster"))
    return set(_values("__name__", by_cluster.select([*live.RULES, CLUSTER_RULE, OUR_RULE])))


def present(chosen: Filter) -> list[LatestSample]:
    """Every series of every metric that we read."""
    return _sightings(_ask(chosen.select(list(dialects.METRICS))))


def recent(chosen: Filter) -> list[LatestSample]:
    """The utilization series of the last five minutes, with the true time of each one's last sample."""
    latest = _sightings(_ask(f"{chosen.select(live.USE_AND_PARTITION_NAMES)}[5m]"))
    return [sighting for sighting in latest if sighting.name in USE]


def unreadable(chosen: Filter) -> dict[str, str]:
    """The current series that `present` leaves out, each with the reason."""
    return screen(_ask(chosen.select(list(dialects.METRICS)))).reasons


def _sightings(result: list[Series]) -> list[LatestSample]:
    result = partitions.with_own_activity(screen(result).readable)
    found = []
    for series, (name, source, samples) in zip(result, dialects.identify(result), strict=True):
        moment, text = samples[-1]
        metric = dialects.METRICS[name]
        value = float(text) * dialects.SCALES[metric]
        found.append(
            LatestSample(name, series["metric"], *source, moment, value if 0 <= value <= CEILINGS[metric] else None)
        )
    return found


def retention() -> float | None:
    """Seconds for which samples are kept. None where only size limits it, or the server does not say."""
    server = prometheus()
    try:
        reply = server.session.get(f"{server.url}/api/v1/status/runtimeinfo", timeout=TIMEOUT)
        text = str(reply.json()["data"]["storageRetention"])
    except (PrometheusError, requests.RequestException, KeyError, TypeError):
        return None
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"([0-9]+)(ms|[ywdhms])", text)) or None
