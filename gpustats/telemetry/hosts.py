"""What node_exporter and alerting rules say of a job's nodes."""

import math
from typing import NamedTuple

from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.dialects import HOST_LABELS
from gpustats.telemetry.screening import screen
from gpustats.telemetry.selectors import Matcher, literal

POINTS = 240
TIMEOUT = 5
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


def _on(label: str, nodes: list[str], cluster: str, *more: Matcher) -> str:
    # The site's label filter is for GPU series, and may well exclude these.
    hosts = Matcher(label, "=~", rf"(?i)({'|'.join(map(literal, nodes))})([.:].*)?")
    clusters = [Matcher("cluster", "=~", f"{literal(cluster)}|")] if cluster else []
    return "{" + ",".join(map(str, (hosts, *clusters, *more))) + "}"


def alerts(nodes: list[str], cluster: str) -> list[Alert]:
    firing = Matcher("alertstate", "=", "firing")
    labels = (*HOST_LABELS, "node")
    expression = " or ".join(f"ALERTS{_on(label, nodes, cluster, firing)}" for label in labels)
    found = (series["metric"] for series in Asker()(expression))
    return sorted(
        {
            Alert(one.get("alertname", ""), one.get("severity", ""), next(filter(None, map(one.get, labels)), ""))
            for one in found
        }
    )


def series(nodes: list[str], cluster: str, start: float, end: float) -> tuple[list[int], dict[str, list[float | None]]]:
    """The times, and the values of each query that has any."""
    server, step = prometheus(), max(math.ceil((end - start) / POINTS / 60), 1) * 60
    moments = list(range(int(start) // step * step, int(end) + 1, step))
    form = {"start": str(moments[0]), "end": str(moments[-1]), "step": str(step), "nocache": "1"}
    found = {}
    for name, template in QUERIES.items():
        expression = template.format(on=_on("instance", nodes, cluster), over=max(step, 240))
        result = server.decode(server.fetch("query_range", form | {"query": expression}, TIMEOUT))
        for one in screen(result).readable:
            values = {
                int(moment): round(float(text), 2) for moment, text in one["values"] if math.isfinite(float(text))
            }
            found[name] = [values.get(moment) for moment in moments]
    return moments, found
