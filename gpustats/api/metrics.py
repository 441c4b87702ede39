"""/metrics. Whatever can fall is a gauge, since Prometheus takes a counter's fall for a restart from zero."""

import time
from collections.abc import Iterator, Mapping
from itertools import accumulate

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.views import APIView

from gpustats.access.models import Role
from gpustats.api import budgets
from gpustats.api.auth import required_caller
from gpustats.ledger import lock, set_aside
from gpustats.ledger.models import Task
from gpustats.reports import fleet_health, metrics
from gpustats.reports.errors import Problem, require_history


class ReadsMetrics(BasePermission):
    def has_permission(self, request: Request, view: object) -> bool:
        if required_caller(request).role not in (Role.METRICS, Role.ADMIN):
            raise Problem(403, "/metrics needs the role metrics or admin.")
        require_history()
        return True


class MetricsView(APIView):
    permission_classes = [ReadsMetrics]

    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        registry = CollectorRegistry()
        registry.register(LedgerCollector())
        return HttpResponse(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")


class LedgerCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _capture()
        yield from _tasks()
        yield _set_aside()
        yield from _totals()
        yield from budgets.series()
        yield from _health()


def _capture() -> Iterator[Metric]:
    if cursor := lock.state().cursor:
        yield GaugeMetricFamily("gpustats_capture_lag_seconds", "Age of the newest captured time", time.time() - cursor)
    dropped = metrics.dropped_readings()
    yield CounterMetricFamily("gpustats_dropped_readings", "Readings without a valid utilization", dropped)
    yield _gauge("gpustats_gpus", "Cards that capture last saw", "model", metrics.cards_by_model())


def _tasks() -> Iterator[Metric]:
    runs = CounterMetricFamily("gpustats_task_runs", "Runs of a periodic task, failed or not", labels=["task"])
    failures = CounterMetricFamily("gpustats_task_failures", "Runs that failed", labels=["task"])
    seconds = GaugeMetricFamily("gpustats_task_duration_seconds", "Length of the last good run", labels=["task"])
    ended = GaugeMetricFamily("gpustats_task_last_success_timestamp_seconds", "End of that run", labels=["task"])
    failing = GaugeMetricFamily("gpustats_task_failing", "1 if the last run failed", labels=["task"])
    for task in Task.objects.filter(runs__gt=0).order_by("name"):
        runs.add_metric([task.name], task.runs)
        failures.add_metric([task.name], task.failures)
        failing.add_metric([task.name], bool(task.error))
        if task.seconds is not None and task.succeeded_at is not None:
            seconds.add_metric([task.name], task.seconds)
            ended.add_metric([task.name], task.succeeded_at)
    yield from (runs, failures, seconds, ended, failing)


def _set_aside() -> Metric:
    family = GaugeMetricFamily("gpustats_set_aside", "Series and Slurm records that are in no figure", labels=["kind"])
    for kind, number in set_aside.counts().items():
        family.add_metric([kind.value], number)
    return family


def _totals() -> Iterator[Metric]:
    totals = metrics.totals()
    yield _gauge("gpustats_jobs", "Stored jobs, by Slurm's state", "state", totals.jobs)
    yield _gauge("gpustats_gpu_seconds", "Measured GPU time of all stored jobs", "account", totals.gpu_seconds)
    yield _gauge("gpustats_wasted_gpu_seconds", "The part of it that was not busy", "account", totals.wasted_seconds)
    coverage = GaugeMetricFamily(
        "gpustats_coverage_ratio", "Measured over held device time, in the last hour captured", labels=["cluster"]
    )
    for cluster, ratio in sorted(totals.coverage.items()):
        coverage.add_metric([cluster], ratio)
    yield coverage
    yield _histogram("gpustats_run_time_seconds", "Length of Slurm's ended GPU runs", totals.run_times)
    yield _histogram("gpustats_queue_wait_seconds", "From submission to start of Slurm's GPU runs", totals.queue_waits)


def _health() -> Iterator[Metric]:
    by_cluster = fleet_health.counts_by_cluster()
    counts = {(cluster, state): count for cluster, of_one in by_cluster.items() for state, count in of_one.items()}
    yield _gauge("gpustats_gpus_by_state", "Cards, by their health", "state", counts)
    labels = ["cluster", "node", "gpu", "uuid", "state", "reason"]
    sick = GaugeMetricFamily("gpustats_gpu_sick", "1 for each reason why a card is not ok", labels=labels)
    for card in fleet_health.sick_cards():
        for reason in card["reasons"]:
            sick.add_metric(
                [card["cluster"], card["node"], card["index"], card["uuid"], card["state"], reason["code"]], 1
            )
    yield sick


def _gauge(name: str, meaning: str, label: str, values: Mapping[tuple[str, str], float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=["cluster", label])
    for labels, value in sorted(values.items()):
        family.add_metric(labels, value)
    return family


def _histogram(name: str, meaning: str, by_cluster: dict[str, metrics.Histogram]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=["cluster"])
    bounds = [str(float(bound)) for bound in metrics.BUCKET_BOUNDS_SECONDS] + ["+Inf"]
    for cluster, histogram in sorted(by_cluster.items()):
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric([cluster], buckets, histogram.total_seconds)
    return family
