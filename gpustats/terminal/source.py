"""Where the tools get the API's replies, and how they choose among jobs with one id."""

import json
from abc import ABC, abstractmethod
from typing import Any

from gpustats.lib.errors import UserError

Shape = dict[str, Any]


class Unavailable(UserError):
    """It may work in a moment."""


class Source(ABC):
    @abstractmethod
    def body(self, route: str, query: dict[str, str | None]) -> bytes:
        """Returns the reply to GET /api/v1/<route>. Raises UserError with the API's message."""

    def get(self, route: str, **query: str | None) -> Shape:
        reply: Shape = json.loads(self.body(route, query))
        return reply


def require_one_cluster(job_id: str, jobs: list[Shape]) -> None:
    clusters = {job["cluster"] for job in jobs}
    if len(clusters) > 1:
        names = ", ".join(map(repr, sorted(clusters)))
        raise UserError(f"Job {job_id} is in the clusters {names}", "choose one with --cluster")


def newest_job(source: Source, job_id: str, cluster: str | None) -> Shape:
    """Returns the newest job with Slurm's id, as a list gives it."""
    jobs: list[Shape] = []
    if job_id:  # an empty one would match every job
        jobs = source.get("jobs", job_id=job_id, cluster=cluster, limit="1000")["results"]
    if not jobs:
        raise UserError(f"No GPU job {job_id} that you may see is stored", "a new one takes two minutes to appear")
    require_one_cluster(job_id, jobs)
    return jobs[0]
