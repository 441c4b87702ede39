"""What node_exporter and alerting rules say of a job's nodes."""

import math
from typing import NamedTuple

from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.dialects import HOST_LABELS, Sample
from gpustats.telemetry.screening import screen
from gpustats.telemetry.selectors import Matcher, literal, selector

MAX_CHART_POINTS = 240
TIMEOUT_SECONDS = 5
MIN_RATE_WINDOW_SECONDS = 240
ALERT_HOST_LABELS = (*HOST_LABELS, "node")
NFS = "node_mountstats_nfs"
QUERIES = {
    "load": "avg(node_load1{on})",
    "memory": "avg(node_memory_MemTotal_bytes{on} - node_memory_MemAvailable_bytes{on}) / 2^30",
    "nfs_read": f"sum(rate({NFS}_total_read_bytes_total{{on}}[{{over}}s])) / 2^20",
    "nfs_write": f"sum(rate({NFS}_total_write_bytes_total{{on}}[{{over}}s])) / 2^20",
    "nfs_latency": (
        f"1000 * sum(rate({NFS}_operations_request_time_seconds_total{{on}}[{{over}}s]))"
        f" / sum(rate({NFS}_operations_requests_total{{on}}[{{over}}s]))"
    ),
}


class Alert(NamedTuple):
    name: str
    severity: str
    where: str


def _on_nodes(label: str, nodes: list[str], cluster: str, *more: Matcher) -> str:
    """Returns a selector of these nodes. The site's label filter is left out, as it is meant for GPU series."""
    names = "|".join(map(literal, nodes))
    matchers = [Matcher(label, "=~", rf"(?i)({names})([.:].*)?")]
    if cluster:
        matchers.append(Matcher("cluster", "=~", f"{literal(cluster)}|"))  # this one, or none
    return selector(*matchers, *more)


def alerts(nodes: list[str], cluster: str) -> list[Alert]:
    """Returns the alerts that are firing on these nodes."""
    is_firing = Matcher("alertstate", "=", "firing")
    expression = " or ".join(f"ALERTS{_on_nodes(label, nodes, cluster, is_firing)}" for label in ALERT_HOST_LABELS)
    ask = Asker()
    return sorted({_alert(firing["metric"]) for firing in ask(expression)})


def _alert(labels: dict[str, str]) -> Alert:
    hosts = [labels[name] for name in ALERT_HOST_LABELS if labels.get(name)]
    return Alert(labels.get("alertname", ""), labels.get("severity", ""), where=hosts[0] if hosts else "")


def series(nodes: list[str], cluster: str, start: float, end: float) -> tuple[list[int], dict[str, list[float | None]]]:
    """Returns the times, and the values at those times of each query that has any."""
    server = prometheus()
    step_minutes = max(math.ceil((end - start) / MAX_CHART_POINTS / 60), 1)
    step = step_minutes * 60
    moments = list(range(int(start) // step * step, int(end) + 1, step))
    form = {"start": str(moments[0]), "end": str(moments[-1]), "step": str(step), "nocache": "1"}
    on_nodes = _on_nodes("instance", nodes, cluster)

    values_by_query = {}
    for name, template in QUERIES.items():
        expression = template.format(on=on_nodes, over=max(step, MIN_RATE_WINDOW_SECONDS))
        reply = server.fetch("query_range", form | {"query": expression}, TIMEOUT_SECONDS)
        for result in screen(server.decode(reply)).readable:
            values = _finite_values(result["values"])
            values_by_query[name] = [values.get(moment) for moment in moments]
    return moments, values_by_query


def _finite_values(samples: list[Sample]) -> dict[int, float]:
    values = {}
    for moment, text in samples:
        value = float(text)
        if math.isfinite(value):
            values[int(moment)] = round(value, 2)
    return values
