"""Picks the one job that a caller of the original's routes means."""

from django.conf import settings

from gpustats.access.callers import Caller, visible_jobs
from gpustats.reports import live_jobs
from gpustats.reports.errors import Problem


def one_job(job_id: str, cluster: str | None, caller: Caller | None) -> live_jobs.Found:
    found, failure = live_jobs.find_job(job_id)
    if caller and not caller.sees_everything:
        own = visible_jobs(caller).filter(id__in=[one.stored.id for one in found if one.stored])
        found = [one for one in found if one.stored in own]
    if cluster is not None:
        found = [one for one in found if one.cluster == cluster]
    found = [one for one in found if one.cluster == settings.LIVE_FILTER.cluster] or found
    if len(found) > 1:
        raise ambiguous(f"Job {job_id}", {one.cluster for one in found})
    if found:
        return found[0]
    if failure:
        raise failure
    raise Problem(404, f"No GPU figures were found for job {job_id}.")


def ambiguous(what: str, clusters: set[str]) -> Problem:
    return Problem(409, f"{what} is in several clusters; choose one with `cluster`.", clusters=sorted(clusters))
