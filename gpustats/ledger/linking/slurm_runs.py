"""Slurm's runs as `accounting` wants them."""

from django.conf import settings

from gpustats.accounting.devices import short_name
from gpustats.accounting.fractions import gres_fraction
from gpustats.accounting.matching import Grant, SlurmRun
from jobs import gres, hostlist
from jobs.models import Run


def to_slurm_run(run: Run) -> SlurmRun:
    nodes = [short_name(node) for node in hostlist.expand(run.nodes)]
    held = gres.gpus(run.alloc_tres, run.gres_detail) if run.start is not None else gres.gpus(run.req_tres, "")
    grants = [_grant(kind, count, len(nodes)) for kind, count in held.items()]
    return SlurmRun(
        run.id, run.cluster, run.user, run.state, run.submit, run.start, run.end, run.seen_at,
        run.suspended_seconds, nodes, grants,
    )  # fmt: skip


def _grant(kind: str, count: int, nodes: int) -> Grant:
    fractions: dict[str, float] = settings.GRES_FRACTIONS
    fraction = fractions.get(kind.lower())
    if gres.is_shared(kind):
        fraction = fraction or fractions.get(kind.partition(":")[0])
        # Slurm takes a job's shards on one node from one GPU.
        return Grant(kind.partition(":")[2], min(max(nodes, 1), count), fraction and fraction * count)
    return Grant(kind, count, count * (fraction or gres_fraction(kind) or 1))
