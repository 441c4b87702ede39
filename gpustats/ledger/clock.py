"""The time up to which Prometheus may be read."""

import time

from gpustats.telemetry import probes


class Clock:
    """The earlier of this host's time and Prometheus's, since time that is read too soon looks empty."""

    def __init__(self) -> None:
        skew = probes.clock_skew()
        self._monotonic_to_prometheus = time.time() + skew - time.monotonic()

    def now(self) -> int:
        return int(min(time.time(), time.monotonic() + self._monotonic_to_prometheus))
