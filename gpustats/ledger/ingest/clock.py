"""The time up to which Prometheus may be read."""

import time

from gpustats.telemetry import probes


class Clock:
    """The earlier of this host's time and Prometheus's, since time that is read too soon looks empty."""

    def __init__(self) -> None:
        self._monotonic_to_prometheus = probes.server_time() - time.monotonic()

    def now(self) -> int:
        prometheus_time = time.monotonic() + self._monotonic_to_prometheus
        return int(min(time.time(), prometheus_time))
