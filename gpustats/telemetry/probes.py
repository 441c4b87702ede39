"""The questions that `gpustats doctor` puts to Prometheus."""

import re
from dataclasses import dataclass
from time import time

import requests

from gpustats.accounting import readings
from gpustats.accounting.devices import Device
from gpustats.accounting.samples import Metric, valid_value
from gpustats.telemetry import dialects, live, partitions
from gpustats.telemetry.client import PrometheusError, Series, prometheus
from gpustats.telemetry.screening import screen
from gpustats.telemetry.selectors import Filter, Matcher

TIMEOUT_SECONDS = 10
USE = dialects.names(*readings.USE)
JOB_LABELS = ("hpc_job", "exported_hpc_job", "job_id", "exported_job_id")
CLUSTER_RULE = "cluster:gpu_count:total"
OUR_RULE = "gpustats:device:fraction"  # the original's rules lack it
SECONDS_PER_UNIT = {"y": 365 * 86_400, "w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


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
        """The job id as the exporter wrote it."""
        label = "job_id" if self.name in dialects.AMD else "hpc_job"
        return self.labels.get("exported_" + label) or self.labels.get(label, "")


def _ask(expression: str) -> list[Series]:
    server = prometheus()
    # Without `nocache`, VictoriaMetrics answers as of 30 s ago.
    return server.decode(server.fetch("query", {"query": expression, "nocache": "1"}, TIMEOUT_SECONDS))


def _number(series: Series) -> float:
    _, text = series["value"]
    return float(text)


def _count(selector: str) -> int:
    return sum(int(_number(series)) for series in _ask(f"count({selector})"))


def _values(label: str, selector: str) -> list[str]:
    return sorted(series["metric"].get(label, "") for series in _ask(f"count by ({label}) ({selector})"))


def server_time() -> float:
    """Returns the time by Prometheus's clock."""
    result = _ask("vector(time())")
    if not result or "value" not in result[0]:
        raise prometheus().not_prometheus()
    return _number(result[0])


def clock_skew() -> float:
    """Returns the seconds by which Prometheus's clock is ahead of ours, at the least."""
    before = time()
    theirs = server_time()
    after = time()
    nearest_of_ours = min(max(theirs, before), after)
    return theirs - nearest_of_ours


def utilization_series(chosen: Filter) -> int:
    return _count(chosen.select(USE))


def metric_names() -> list[str]:
    return _values("__name__", Filter().select(list(dialects.METRICS)))


def label_values(label: str) -> list[str]:
    return [value for value in _values(label, Filter().select(USE)) if value]


def exporters_down() -> list[str]:
    """Returns the targets that are down, of scrape jobs that give GPU series, or are named as if they should."""
    known = f"up == 0 and on (job) count by (job) ({Filter().select(USE)})"
    return _values("instance", f'({known}) or up{{job=~"(?i).*dcgm.*"}} == 0')


def had_job_label(chosen: Filter) -> bool:
    """Returns whether any series named a job in the last day."""
    for label in JOB_LABELS:
        labelled = chosen.select(USE, Matcher(label, "!=", ""))
        if _count(f"last_over_time({labelled}[1d])"):
            return True
    return False


def recorded_rules(chosen: Filter) -> set[str]:
    by_cluster = Filter(tuple(matcher for matcher in chosen.matchers if matcher.label == "cluster"))
    return set(_values("__name__", by_cluster.select([*live.RULES, CLUSTER_RULE, OUR_RULE])))


def present(chosen: Filter) -> list[LatestSample]:
    """Returns every series of every metric that we read."""
    return _latest_samples(_ask(chosen.select(list(dialects.METRICS))))


def recent(chosen: Filter) -> list[LatestSample]:
    """Returns the utilization series of the last five minutes, with the true time of each one's last sample."""
    latest = _latest_samples(_ask(f"{chosen.select(live.USE_AND_PARTITION_NAMES)}[5m]"))
    return [sample for sample in latest if sample.name in USE]


def unreadable(chosen: Filter) -> dict[str, str]:
    """Returns the current series that `present` leaves out, each with the reason."""
    return screen(_ask(chosen.select(list(dialects.METRICS)))).reasons


def _latest_samples(result: list[Series]) -> list[LatestSample]:
    result = partitions.with_own_activity(screen(result).readable)
    latest = []
    for series, (name, source, samples) in zip(result, dialects.identify(result), strict=True):
        moment, text = samples[-1]
        metric = dialects.METRICS[name]
        value = valid_value(metric, float(text) * dialects.SCALES[metric])
        latest.append(LatestSample(name, series["metric"], source.device, source.job_id, moment, value))
    return latest


def retention() -> float | None:
    """Returns the seconds for which samples are kept, or None if only size limits it or the server does not say."""
    server = prometheus()
    try:
        reply = server.session.get(f"{server.url}/api/v1/status/runtimeinfo", timeout=TIMEOUT_SECONDS)
        text = str(reply.json()["data"]["storageRetention"])
    except (PrometheusError, requests.RequestException, KeyError, TypeError):
        return None
    parts = re.findall(r"([0-9]+)(ms|[ywdhms])", text)
    seconds = sum(int(count) * SECONDS_PER_UNIT[unit] for count, unit in parts)
    return seconds or None
