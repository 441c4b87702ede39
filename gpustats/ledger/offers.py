"""What a cluster offers, and what it gives a job that does not ask, as its recent runs show."""

import math
from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

from django.core.cache import cache
from django.db.models import Count

from gpustats.accounting.findings.offers import Offer
from gpustats.ledger.models import Job
from gpustats.lib.times import DAY
from jobs import gres, values
from jobs.models import Run

RECENT_SECONDS = 30 * DAY  # before the cluster's newest run
CACHE_SECONDS = 600
FEWEST_CACHED_JOBS = 1000  # fewer are read quickly, and a new site's answer is still changing
FEWEST_USERS_OF_A_DEFAULT = 5
MOST_KINDS_OF_RUN = 20_000
RUN_FIELDS = ("partition", "account", "user", "alloc_tres", "gres_detail", "time_limit")


class Setting(NamedTuple):
    partition: str
    name: str  # such as "memory per CPU"
    value: float


class Offered(NamedTuple):
    offers: list[Offer]
    defaults: set[Setting]  # those that most of a partition's users have, so that they cannot have chosen them


def of_cluster(cluster: str) -> Offered:
    """Returns what one of Slurm's clusters offers. Advice learns of partitions and GRES from here alone."""
    key = f"offers:{sha256(cluster.encode()).hexdigest()}"
    offered: Offered | None = cache.get(key)
    if offered is None:
        kinds = _recent_runs(cluster)
        runs = [run for run, _ in kinds]
        offered = Offered(_offers(runs), _defaults(runs))
        if sum(count for _, count in kinds) >= FEWEST_CACHED_JOBS:
            cache.set(key, offered, CACHE_SECONDS)
    return offered


def _recent_runs(cluster: str) -> list[tuple[Run, int]]:
    """Returns each kind of recent run, with only RUN_FIELDS, and how many there were of it."""
    started = Job.objects.filter(last_run__cluster=cluster, last_run__start__isnull=False)
    newest = started.order_by("-start").values_list("start", flat=True).first() or 0
    recent = started.filter(start__gte=newest - RECENT_SECONDS)
    kinds = recent.values_list(*(f"last_run__{name}" for name in RUN_FIELDS)).annotate(count=Count("*"))
    most_common = kinds.order_by("-count")[:MOST_KINDS_OF_RUN]
    return [(Run(**dict(zip(RUN_FIELDS, fields, strict=True))), count) for *fields, count in most_common]


def _offers(runs: list[Run]) -> list[Offer]:
    offers: dict[tuple[str, str], Offer] = {}
    for run in runs:
        held = values.tres(run.alloc_tres)
        nodes = held.get("node", 1)
        for gres_type, count in gres.gpus(run.alloc_tres, run.gres_detail).items():
            if gres.is_shared(gres_type) or not run.partition:
                continue
            offer = offers.setdefault((run.partition, gres_type), Offer(run.partition, gres_type))
            offer.gpus = max(offer.gpus, math.ceil(count / nodes))
            offer.nodes = max(offer.nodes, nodes)
            offer.cpus = max(offer.cpus, held.get("cpu", 0) / nodes)
            offer.memory = max(offer.memory, held.get("mem", 0) / nodes)
            offer.time_limit = max(offer.time_limit, run.time_limit or math.inf)
            offer.accounts.add(run.account)
    return [offers[key] for key in sorted(offers)]


def settings_of(run: Run) -> list[Setting]:
    """Returns a run's memory, CPUs and time in each of the forms that a partition's default can take."""
    held = values.tres(run.alloc_tres)
    gpus = sum(gres.gpus(run.alloc_tres, run.gres_detail).values())
    ratios = {
        "memory per CPU": (held.get("mem"), held.get("cpu")),
        "memory per GPU": (held.get("mem"), gpus),
        "memory per node": (held.get("mem"), held.get("node")),
        "cpus per GPU": (held.get("cpu"), gpus),
        "time limit": (run.time_limit, 1),
    }
    return [Setting(run.partition, name, part / whole) for name, (part, whole) in ratios.items() if part and whole]


def _defaults(runs: list[Run]) -> set[Setting]:
    users_by_partition = defaultdict(set)
    users_by_setting = defaultdict(set)
    for run in runs:
        users_by_partition[run.partition].add(run.user)
        for setting in settings_of(run):
            users_by_setting[setting].add(run.user)
    defaults = set()
    for setting, users in users_by_setting.items():
        if len(users) >= max(FEWEST_USERS_OF_A_DEFAULT, len(users_by_partition[setting.partition]) / 2):
            defaults.add(setting)
    return defaults
