"""Lists the exporters that Prometheus has GPU series from."""

import re

from gpustats.telemetry import dialects
from gpustats.telemetry.client import PrometheusError, Unanswered
from gpustats.telemetry.reader import TIMEOUT_SECONDS, Reader


def instances(reader: Reader, start: int, end: int) -> list[str]:
    """Returns the values of the label `instance` in a range, or nothing if the server will not list them."""
    query = {"match[]": reader.filter.select(list(dialects.METRICS)), "start": str(start), "end": str(end)}
    try:
        reply = reader.server.fetch("label/instance/values", query, TIMEOUT_SECONDS, method="GET")
        values = reader.server.decode_data(reply)
    except Unanswered:
        raise
    except PrometheusError:  # some proxies pass on queries alone, and any real fault shows in the read itself
        return []
    return [instance for instance in values if instance] if isinstance(values, list) else []


def host(instance: str) -> str:
    return re.sub(r":\d+$", "", instance)
