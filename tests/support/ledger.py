"""Drives the ledger inside the test's own process."""

import math

import orjson

from gpustats.accounting.window import measure
from gpustats.ledger import lock
from gpustats.ledger.ingest import backfill, fetch, store
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Job
from gpustats.reports.jobs import job_shapes
from gpustats.telemetry.decoding import Decoder
from jobs import gres
from jobs.models import Cluster
from jobs.models import Run as SlurmRun
from tests.support.cluster import STALE, Device
from tests.support.product import HOUR


def gpus(host, count=1, **options):
    return [Device(host, index, **options) for index in range(count)]


def hours(value, devices=1):
    """A number of hours, give or take one scrape interval for each device."""
    return value, devices * 31 / HOUR


def reply_of(result):
    return orjson.dumps({"data": {"result": result}})


def window(series, start, end, margin=fetch.HOUR_MARGIN_SECONDS, now=math.inf):
    """Accounts for series as if Prometheus had returned them."""
    merged = {}
    for labels, samples in series:
        merged.setdefault(tuple(sorted(labels.items())), {}).update(s for s in samples if s[1] is not STALE)
    result = [
        {"metric": dict(labels), "values": [(float(moment), str(value)) for moment, value in sorted(own.items())]}
        for labels, own in merged.items()
        if own
    ]
    decoder = Decoder()
    decoder.add(reply_of(result), start - fetch.look_back(margin), min(end + margin, now))
    measured = measure(decoder.samples(), start, end)
    wider = fetch.wider_margin(measured, margin)
    return window(series, start, end, wider, now) if wider else measured


def settle(series, start, end, overwrite=False):
    for hour in range(start // HOUR * HOUR, end, HOUR):
        with lock.writing() as state:
            store.replace(state, window(series, hour, hour + HOUR), Changes(), "test", overwrite)


def append(series, start, end):
    with lock.writing() as state:
        store.append(state, window(series, start, end), Changes())


def capture_by_minute(series, start, end):
    """As scheduled captures do: with a short margin, and no sight of samples that are still to come."""
    for minute in range(start, end, 60):
        with lock.writing() as state:
            margin = fetch.margin_for(state.longest_interval)
            store.append(state, window(series, minute, minute + 60, margin, minute + 60 + fetch.LAG), Changes())


def read_back(start, end, **options):
    """A backfill from the Prometheus in the settings."""
    with fetch.reader() as source:
        return dict(backfill.backfill(source, backfill.whole_hours(start, end), **options))


def jobs(**filters):
    shapes = job_shapes(list(Job.objects.filter(**filters).order_by("start", "raw_id", "cluster")))
    return [shape | shape["totals"] for shape in shapes]


def job(raw_id, **filters):
    (found,) = jobs(raw_id=raw_id, **filters)
    return found


def record(raw_id, start, end, nodes="a", tres="gres/gpu=1", **fields):
    """Stores and links one of Slurm's runs; the same id and submit time update it."""
    key = {"job_id": raw_id, "cluster": fields.pop("cluster", "hpc"), "submit": fields.pop("submit", start)}
    defaults = dict(display_id=raw_id, user="ana", account="physics", partition="gpu", start=start, end=end)
    defaults |= dict(nodes=nodes, alloc_tres=tres, state="COMPLETED" if end else "RUNNING", seen_at=end or start)
    held = gres.gpus(tres, fields.get("gres_detail", "")) if start else gres.gpus(fields.get("req_tres", ""), "")
    defaults["has_gpus"] = bool(held)
    SlurmRun.objects.update_or_create(**key, defaults=defaults | {"change": SlurmRun.Change.CHANGED} | fields)
    Cluster.objects.get_or_create(name=key["cluster"])
    changed_runs.catch_up()
