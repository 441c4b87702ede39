"""Stores what Slurm says of its accounts. Call these in a transaction that no other writer shares."""

from collections import defaultdict

from jobs.accounts import ROOT, Tree
from jobs.associations import FIX
from jobs.errors import SlurmError
from jobs.models import Account, Coordinator


def store_parents(parents: dict[tuple[str, str], str], default_cluster: str = "") -> None:
    """Stores each account's parent. The clusters that are not listed keep their trees."""
    if not default_cluster and any(not cluster for cluster, _ in parents):
        default_cluster = _only_cluster()
    by_cluster: dict[str, dict[str, str]] = defaultdict(dict)
    for (cluster, account), parent in parents.items():
        by_cluster[cluster or default_cluster][account] = parent
    for cluster, parent_by_account in by_cluster.items():
        _refuse_circles(parent_by_account)
        _store_cluster(cluster, parent_by_account)


def store_coordinators(users_by_account: dict[str, set[str]]) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """Replaces the coordinators. Returns the (user, account) pairs that were added, and those that ended."""
    listed = {(user, account) for account, users in users_by_account.items() for user in users}
    stored = set(Coordinator.objects.values_list("user", "account"))
    if listed != stored:
        Coordinator.objects.all().delete()
        Coordinator.objects.bulk_create(Coordinator(user=user, account=account) for user, account in listed)
    return listed - stored, stored - listed


def _only_cluster() -> str:
    """Returns the cluster that a listing which names none must be of."""
    clusters = sorted(Account.objects.exclude(cluster="").values_list("cluster", flat=True).distinct())
    if len(clusters) > 1:
        raise SlurmError("The input names no cluster", f"say which it is of: {', '.join(clusters)}")
    return clusters[0] if clusters else ""


def _refuse_circles(parent_by_account: dict[str, str]) -> None:
    tree = Tree(parent_by_account.items())
    for account, parent in parent_by_account.items():
        if parent and tree.parent_of(account) != parent:
            raise SlurmError(f"The input puts {account!r} below itself", FIX)


def _store_cluster(cluster: str, parent_by_account: dict[str, str]) -> None:
    if cluster and not Account.objects.filter(cluster=cluster).exists():
        Account.objects.filter(cluster="").update(cluster=cluster)  # a file gave this tree before it had a name
    stored = {account.name: account for account in Account.objects.filter(cluster=cluster)}
    changed = []
    for name, parent in parent_by_account.items():
        before = stored.get(name)
        if before is None or before.is_dropped or before.parent != parent:
            changed.append(Account(cluster=cluster, name=name, parent=parent))
    if ROOT in parent_by_account:  # or it is only a branch, which says nothing of the rest
        for name in stored.keys() - parent_by_account.keys():
            if not stored[name].is_dropped:
                changed.append(Account(cluster=cluster, name=name, parent=stored[name].parent, is_dropped=True))
    Account.objects.bulk_create(
        changed, update_conflicts=True, unique_fields=["name", "cluster"], update_fields=["parent", "is_dropped"]
    )
