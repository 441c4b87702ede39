"""Turns stored runs into what `accounting` works with."""

from django.conf import settings

from gpustats.accounting.devices import short_name
from gpustats.accounting.fractions import gres_fraction
from gpustats.accounting.matching import Grant, SlurmRun
from jobs import gres, hostlist
from jobs.models import Run


def to_slurm_run(run: Run) -> SlurmRun:
    nodes = [short_name(node) for node in hostlist.expand(run.nodes)]
    grants = [_grant(gres_type, count, len(nodes)) for gres_type, count in _gpu_counts(run).items()]
    return SlurmRun(
        id=run.id,
        cluster=run.cluster,
        user=run.user,
        state=run.state,
        submit=run.submit,
        start=run.start,
        end=run.end,
        seen_at=run.seen_at,
        suspended=run.suspended_seconds,
        nodes=nodes,
        grants=grants,
    )


def _gpu_counts(run: Run) -> dict[str, int]:
    """Returns how many of each GRES type a run was given or, if it has not started, asked for."""
    if run.start is None:
        return gres.gpus(run.req_tres, "")
    return gres.gpus(run.alloc_tres, run.gres_detail)


def is_of_slices(alloc_tres: str, gres_detail: str) -> bool:
    """Returns whether an allocation has parts of cards: MIG instances or shards."""
    return any(_grant(gres_type, 1, 1).cards != 1 for gres_type in gres.gpus(alloc_tres, gres_detail))


def cards_of(gres_type: str, count: int) -> float:
    """Returns how many cards some GPUs or MIG instances of a type come to."""
    return _grant(gres_type, count, 1).cards or 0


def _grant(gres_type: str, count: int, node_count: int) -> Grant:
    site_fractions: dict[str, float] = settings.GRES_FRACTIONS
    fraction = site_fractions.get(gres_type.lower())
    if not gres.is_shared(gres_type):
        fraction = fraction or gres_fraction(gres_type) or 1
        return Grant(gres_type, devices=count, cards=count * fraction)

    sharing, _, gpu_type = gres_type.partition(":")  # as in "shard:a100"
    fraction = fraction or site_fractions.get(sharing)
    devices = min(max(node_count, 1), count)  # Slurm takes a job's shards on one node from one GPU
    cards = None if fraction is None else count * fraction
    return Grant(gpu_type, devices=devices, cards=cards)
