"""Series of the sensors that `cluster.Run` does not publish, and changes to those that it does."""

from tests.support.product import MIDNIGHT as T

UTIL = "DCGM_FI_DEV_GPU_UTIL"
POWER = "DCGM_FI_DEV_POWER_USAGE"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
XID = "DCGM_FI_DEV_XID_ERRORS"


def sensor(name, job_id, device, start, end, value, **labels):
    """Times are seconds after T. `value` is a number, or a function of that time."""
    samples = [(t, value(t - T) if callable(value) else value) for t in device.scrapes(T + start, T + end)]
    return [(device.labels() | {"__name__": name, "hpc_job": job_id} | labels, samples)]


def without(series, *names):
    return [(labels, samples) for labels, samples in series if labels["__name__"] not in names]


def freeze(series, start, end):
    """From `start` to `end`, seconds after T, every series repeats its last value."""
    frozen = []
    for labels, samples in series:
        last = [value for t, value in samples if t < T + start][-1]
        frozen.append((labels, [(t, last if T + start <= t < T + end and v == v else v) for t, v in samples]))
    return frozen
