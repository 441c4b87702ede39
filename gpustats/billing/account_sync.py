"""Brings in Slurm's accounts and coordinators, from a file or from the sync's source, and logs what changed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from django.conf import settings
from django.contrib.auth.models import User

from gpustats.access.models import Token
from gpustats.billing import log
from gpustats.ledger import lock, task_status
from gpustats.ledger.models import Job
from jobs import account_store, accounts, pseudonyms, sync
from jobs.associations import Listing
from jobs.errors import NotOffered

TASK_NAME = "accounts"
SYNC_ACTOR = "Slurm (sync)"
MOST_NAMED = 10


def on_schedule() -> None:
    """Reads the tree, and then the coordinators. What cannot be read stays as it was."""
    with task_status.recorded(TASK_NAME), suppress(NotOffered):  # a site without slurmdbd has no accounts
        source = sync.configured()
        try:
            store(_of_followed_clusters(source.associations()), SYNC_ACTOR)
        finally:  # a coordinator's access has to end even while the tree cannot be read
            if settings.COORDINATORS_LEAD:
                store(source.coordinators(), SYNC_ACTOR)


def _of_followed_clusters(listing: Listing) -> Listing:
    if not settings.SLURM_CLUSTERS:
        return listing
    followed = {place: parent for place, parent in listing.parents.items() if place[0] in settings.SLURM_CLUSTERS}
    return replace(listing, parents=followed)


def store(listing: Listing, actor: str, cluster: str = "") -> list[str]:
    """Stores a listing whole or not at all. Returns a sentence for each kind of change."""
    with lock.writing():
        before = accounts.load()
        dropped_before = accounts.dropped()
        account_store.store_parents(listing.parents, cluster)
        after = accounts.load()
        moves = [
            f"{name} from {before.parent_of(name) or 'the top'} to {after.parent_of(name) or 'the top'}"
            for name in before.names & after.names
            if before.parent_of(name) != after.parent_of(name)
        ]
        names_by_change = {
            "New": after.names - before.names,
            "Moved": set(moves),
            "No longer in Slurm": accounts.dropped() - dropped_before,
        }
        if listing.coordinators:
            added, ended = account_store.store_coordinators(_without_anonymized(listing.coordinators))
            names_by_change["New coordinators"] = {f"{user} of {account}" for user, account in added}
            names_by_change["No longer coordinators"] = {f"{user} of {account}" for user, account in ended}
        changes = [f"{change}: {_some(names)}." for change, names in names_by_change.items() if names]
        if changes:
            log.record(actor, "accounts import", " ".join(changes))
    return changes


def _without_anonymized(users_by_account: dict[str, set[str]]) -> dict[str, set[str]]:
    """Leaves out the people who were anonymized, unless somebody has used the name since."""
    gone = set(pseudonyms.by_user(set().union(*users_by_account.values())))
    gone -= set(User.objects.filter(username__in=gone).values_list("username", flat=True))
    gone -= set(Token.objects.filter(name__in=gone).values_list("name", flat=True))
    gone -= set(Job.objects.filter(user__in=gone).values_list("user", flat=True).distinct())
    return {account: users - gone for account, users in users_by_account.items()}


def import_listing(listing: Listing, actor: str, cluster: str = "") -> list[str]:
    """Stores a file's listing, and returns what to tell the person who brought it."""
    changes = store(listing, actor, cluster) or ["Nothing changed."]
    names = {account for _, account in listing.parents} | listing.coordinators.keys()
    sentences = [f"Read {len(names)} {'account' if len(names) == 1 else 'accounts'}.", *changes]
    tree = accounts.load()
    if disputes := [f"{name} (counted under {tree.parent_of(name)})" for name in accounts.disputed()]:
        sentences.append(f"The clusters give different parents to: {_some(disputes)}.")
    return sentences


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    named = ", ".join(ordered[:MOST_NAMED])
    return named if len(ordered) <= MOST_NAMED else f"{named} and {len(ordered) - MOST_NAMED} more"
