"""Finds the measurements that reach across the start or end of a run."""

from typing import NamedTuple

from gpustats.accounting.matching.facts import EPILOG_GRACE_SECONDS, ROUNDING_SECONDS, Match
from gpustats.accounting.measurements import Measurement


class _Boundary(NamedTuple):
    """A moment at which to cut the measurements that reach far enough to both sides of it."""

    moment: float
    grace_before: float = 0  # seconds
    grace_after: float = 0

    def is_crossed_by(self, measurement: Measurement) -> bool:
        starts_before = measurement.first < self.moment - self.grace_before - ROUNDING_SECONDS
        return starts_before and measurement.last > self.moment + self.grace_after + ROUNDING_SECONDS


def cuts(job: Match, jobs: list[Match]) -> list[tuple[Measurement, float]]:
    """Returns a job's measurements that reach across the end or start of a run, each with the moment to cut it at.

    `jobs` are all those with the same raw id.
    """
    boundaries = _boundaries(job, jobs)
    to_cut = []
    for measurement in job.measurements:
        for boundary in boundaries:
            if boundary.is_crossed_by(measurement):
                to_cut.append((measurement, boundary.moment))
                break
    return to_cut


def _boundaries(job: Match, jobs: list[Match]) -> list[_Boundary]:
    runs = []
    if job.runs:
        for other in jobs:
            runs += [run for run in other.started if run.cluster == job.runs[0].cluster]

    boundaries = []
    for run in runs:
        if run.samples_until is not None:
            boundaries.append(_Boundary(run.samples_until, grace_after=EPILOG_GRACE_SECONDS))
    for run in runs[1:]:
        boundaries.append(_Boundary(run.samples_from, grace_before=EPILOG_GRACE_SECONDS))
    if job.snapshot:
        boundaries.append(_Boundary(job.snapshot.last_seen))
    return boundaries
