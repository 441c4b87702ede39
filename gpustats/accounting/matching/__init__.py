"""Decides which measurements, Slurm runs and snapshots of one raw id are the same job."""

from gpustats.accounting.matching.boundaries import cuts
from gpustats.accounting.matching.facts import (
    EPILOG_GRACE_SECONDS,
    ID_REUSED_AFTER,
    REQUEUED,
    ROUNDING_SECONDS,
    Clusters,
    Grant,
    Match,
    SlurmRun,
    Snapshot,
)
from gpustats.accounting.matching.grouping import match

__all__ = [
    "EPILOG_GRACE_SECONDS",
    "ID_REUSED_AFTER",
    "REQUEUED",
    "ROUNDING_SECONDS",
    "Clusters",
    "Grant",
    "Match",
    "SlurmRun",
    "Snapshot",
    "cuts",
    "match",
]
