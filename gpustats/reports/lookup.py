"""Picks the one job or node that a caller of the original's routes means."""

from django.conf import settings

from gpustats.access.callers import Caller
from gpustats.ledger.models import Job
from gpustats.reports import live_jobs, live_nodes
from gpustats.reports.errors import Problem
from gpustats.telemetry.live import DeviceNow


def one_job(job_id: str, cluster: str | None, caller: Caller | None) -> live_jobs.LiveJob:
    jobs, failure = live_jobs.find_job(job_id)
    jobs = live_jobs.as_visible(jobs, caller)
    if cluster is not None:
        jobs = [job for job in jobs if job.cluster == cluster]
    in_live_cluster = [job for job in jobs if job.cluster == settings.LIVE_FILTER.cluster]
    jobs = in_live_cluster or jobs

    if len(jobs) > 1:
        raise _ambiguous(f"Job {job_id}", {job.cluster for job in jobs})
    if jobs:
        return jobs[0]
    if failure:
        raise failure
    raise Problem(404, f"No GPU figures were found for job {job_id}.")


def one_node(name: str, cluster: str | None) -> live_nodes.Devices:
    tier, devices = live_nodes.node_devices(name)
    if cluster:
        devices = _in_cluster(devices, cluster)
    if not devices:
        raise Problem(404, f"No GPU was found on node {name}.")
    clusters = {now.device.cluster for now in devices}
    if len(clusters) > 1:
        raise _ambiguous(f"Node {name}", clusters)
    return live_nodes.Devices(tier, devices)


def _in_cluster(devices: list[DeviceNow], cluster: str) -> list[DeviceNow]:
    if labelled := [now for now in devices if now.device.cluster == cluster]:
        return labelled
    if Job.objects.filter(label="", cluster=cluster).exists():
        # Only Slurm names this cluster, and its series have no label.
        return [now for now in devices if not now.device.cluster]
    return []


def _ambiguous(what: str, clusters: set[str]) -> Problem:
    return Problem(409, f"{what} is in several clusters; choose one with `cluster`.", clusters=sorted(clusters))
