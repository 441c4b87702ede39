"""Gives a snapshot to its job."""

from collections.abc import Container

from gpustats.accounting.matching.facts import EPILOG_GRACE_SECONDS, ID_REUSED_AFTER, Match, Snapshot
from gpustats.accounting.measurements import HOUR

SNAPSHOT_SLACK_SECONDS = 600  # the original saw a job up to five minutes after it ended


def place_snapshot(snapshot: Snapshot, jobs: list[Match], hours_read: Container[int]) -> None:
    """Gives a snapshot to the nearest job, or makes a job of it. It is dropped once measurements cover all of it."""

    def distance(job: Match) -> float:
        start, _ = job.extent
        return abs(start - snapshot.first_seen)

    for job in sorted(jobs, key=distance):
        start, end = job.extent
        slack = SNAPSHOT_SLACK_SECONDS if job.runs else ID_REUSED_AFTER
        is_near = start - slack <= snapshot.last_seen and snapshot.first_seen <= end + slack
        if job.snapshot is None and is_near:
            if not _measures_whole(job, snapshot, hours_read):
                job.snapshot = snapshot
            return
    jobs.append(Match(snapshot=snapshot))


def _measures_whole(job: Match, snapshot: Snapshot, hours_read: Container[int]) -> bool:
    """Returns whether valid readings reach both ends of a snapshot, and every hour between has been read."""
    valid = [measurement for measurement in job.measurements if measurement.device_seconds]
    if not valid:
        return False
    if min(measurement.first for measurement in valid) > snapshot.first_seen + 2 * EPILOG_GRACE_SECONDS:
        return False
    if max(measurement.last for measurement in valid) < snapshot.last_seen - SNAPSHOT_SLACK_SECONDS:
        return False
    first_hour = int(snapshot.first_seen + EPILOG_GRACE_SECONDS) // HOUR * HOUR
    end = int(snapshot.last_seen - EPILOG_GRACE_SECONDS)
    return all(hour in hours_read for hour in range(first_hour, end, HOUR))
