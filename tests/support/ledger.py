"""Drives the ledger inside the test's own process."""

from gpustats.accounting.window import measure
from gpustats.api.shapes import job_shape
from gpustats.ledger import backfill, bulk, reading, storing
from gpustats.ledger.book import Changes
from gpustats.ledger.models import Job
from gpustats.telemetry.reader import Decoder
from tests.support.cluster import STALE, Device
from tests.support.product import HOUR


def gpus(host, count=1, **options):
    return [Device(host, index, **options) for index in range(count)]


def hours(value, devices=1):
    """A number of hours, give or take one scrape interval for each device."""
    return value, devices * 31 / HOUR


def window(series, start, end, margin=reading.HOUR_MARGIN):
    """Accounts for series as if Prometheus had returned them."""
    merged = {}
    for labels, samples in series:
        merged.setdefault(tuple(sorted(labels.items())), {}).update(s for s in samples if s[1] is not STALE)
    result = [{"metric": dict(labels), "values": sorted(own.items())} for labels, own in merged.items() if own]
    decoder = Decoder()
    decoder.add(result, start - margin, end + margin)
    return measure(decoder.samples(), start, end)


def settle(series, start, end, overwrite=False):
    for hour in range(start // HOUR * HOUR, end, HOUR):
        with bulk.writing() as state:
            storing.replace(state, window(series, hour, hour + HOUR), Changes(), "test", overwrite)


def append(series, start, end):
    with bulk.writing() as state:
        storing.append(state, window(series, start, end), Changes())


def read_back(start, end, **options):
    """A backfill from the Prometheus in the settings."""
    with reading.reader() as source:
        return dict(backfill.backfill(source, backfill.whole_hours(start, end), **options))


def jobs(**filters):
    shapes = map(job_shape, Job.objects.filter(**filters).order_by("start", "raw_id", "cluster"))
    return [shape | shape["totals"] for shape in shapes]


def job(raw_id, **filters):
    (found,) = jobs(raw_id=raw_id, **filters)
    return found
