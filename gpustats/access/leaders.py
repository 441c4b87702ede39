"""Who leads an account: those with a grant for it and, where the site says so, Slurm's coordinators."""

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q

from gpustats.access.models import Grant
from jobs import accounts
from jobs.models import Coordinator


def accounts_led_by(user_name: str) -> set[str]:
    grants = Grant.objects.filter(user_name=user_name).exclude(account="")
    led = set()
    branch_tops = set()
    for account, includes_below in grants.values_list("account", "includes_below"):
        led.add(account)
        if includes_below:
            branch_tops.add(account)
    if settings.COORDINATORS_LEAD:
        branch_tops.update(Coordinator.objects.filter(user=user_name).values_list("account", flat=True))
    if branch_tops:
        tree = accounts.load()
        for account in branch_tops:
            led |= tree.branch(account)
    return led


def leaders_of(account: str, tree: accounts.Tree | None = None) -> list[str]:
    """Returns the names of those who may see the account as its leaders, but for deactivated users."""
    above = (tree or accounts.load()).ancestors(account)
    grants = Grant.objects.filter(Q(account=account) | Q(account__in=above, includes_below=True))
    names = set(grants.values_list("user_name", flat=True))
    if settings.COORDINATORS_LEAD:
        names.update(Coordinator.objects.filter(account__in=[account, *above]).values_list("user", flat=True))
    deactivated = User.objects.filter(username__in=names, is_active=False).values_list("username", flat=True)
    return sorted(names.difference(deactivated))
