"""Slurm's tree of accounts. Accounts are billed by name, so there is one tree for all clusters."""

from collections import defaultdict
from collections.abc import Iterable

from django.conf import settings

from jobs.models import Account

ROOT = "root"


class Tree:
    """Each account has at most one parent, and is never below itself. An unknown account stands alone."""

    def __init__(self, links: Iterable[tuple[str, str]] = ()) -> None:
        """Takes (account, parent) pairs. An account's first parent wins, unless it would close a circle."""
        self.names: set[str] = set()
        self._parents: dict[str, str] = {}
        self._children: dict[str, list[str]] = defaultdict(list)
        for account, parent in links:
            self.names.add(account)
            if not parent or account in self._parents or account in (parent, *self.ancestors(parent)):
                continue
            self.names.add(parent)
            self._parents[account] = parent
            self._children[parent].append(account)

    def parent_of(self, account: str) -> str | None:
        return self._parents.get(account)

    def children(self, account: str) -> list[str]:
        return sorted(self._children.get(account, ()))

    def ancestors(self, account: str) -> list[str]:
        """Returns the accounts above this one, nearest first."""
        above = []
        while account in self._parents:
            account = self._parents[account]
            above.append(account)
        return above

    def below(self, account: str) -> set[str]:
        """Returns the accounts under this one, at any depth, without the account itself."""
        descendants = list(self._children.get(account, ()))
        for descendant in descendants:  # the list grows as it is walked
            descendants.extend(self._children.get(descendant, ()))
        return set(descendants)

    def branch(self, account: str) -> set[str]:
        """Returns the account and all below it."""
        return {account} | self.below(account)

    def department_of(self, account: str) -> str:
        """Returns the highest account above this one, short of root. One directly under root is its own."""
        path = [name for name in self.ancestors(account) if name != ROOT]
        return path[-1] if path else account


def load() -> Tree:
    """Returns the tree as Slurm last gave it.

    Where clusters disagree, one that still has the account wins, then the first in GPUSTATS_SLURM_CLUSTERS,
    then the first by name. An account that Slurm has dropped stays where it was, since its past still has to add up.
    """
    places = {cluster: place for place, cluster in enumerate(settings.SLURM_CLUSTERS)}
    rows = Account.objects.values_list("name", "parent", "cluster", "is_dropped", named=True)
    ranked = sorted(rows, key=lambda row: (row.is_dropped, places.get(row.cluster, len(places)), row.cluster, row.name))
    return Tree((row.name, row.parent) for row in ranked)


def disputed() -> dict[str, dict[str, str]]:
    """Returns, for each account on whose parent the clusters disagree, its parent by cluster."""
    parents: dict[str, dict[str, str]] = defaultdict(dict)
    current = Account.objects.filter(is_dropped=False).order_by("name", "cluster")
    for name, cluster, parent in current.values_list("name", "cluster", "parent"):
        parents[name][cluster] = parent
    return {name: by_cluster for name, by_cluster in parents.items() if len(set(by_cluster.values())) > 1}


def dropped() -> set[str]:
    """Returns the accounts that no cluster has any more."""
    current = Account.objects.filter(is_dropped=False).values("name")
    return set(Account.objects.exclude(name__in=current).values_list("name", flat=True))
