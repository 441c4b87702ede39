"""What is stored under one name."""

from functools import cached_property

from django.conf import settings
from django.contrib.admin.models import LogEntry as AdminLogEntry
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from gpustats.access import people
from gpustats.access.models import Token
from gpustats.billing import adjustments, log
from gpustats.billing.models import AccountDetails, LogEntry
from gpustats.ledger.models import Job
from jobs.models import Coordinator, Run


class Person:
    """Someone who is known by a name. They need no account."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.account = User.objects.filter(username=name).first()

    @property
    def tokens(self) -> QuerySet[Token]:
        """Every token of this name, whatever its role."""
        return Token.objects.filter(name=self.name).order_by("id")

    @property
    def jobs(self) -> QuerySet[Job]:
        return Job.objects.filter(user__iexact=self.name)

    @property
    def coordinated(self) -> QuerySet[Coordinator]:
        return Coordinator.objects.filter(user__iexact=self.name).order_by("account")

    @property
    def actor_names(self) -> list[str]:
        """How the logs name them when they did something."""
        return [self.name, self.name + log.COMMAND_LINE_SUFFIX]

    @cached_property
    def addresses(self) -> set[str]:
        """Their mail addresses, in lower case, but for any that another user has too."""
        addresses = {self.account.email} if self.account else set()
        if "@" in self.name:
            addresses.add(self.name)
        elif settings.MAIL.domain:
            addresses.add(f"{self.name}@{settings.MAIL.domain}")
        others = User.objects.exclude(username=self.name)
        return {each.lower() for each in addresses if each and not others.filter(email__iexact=each).exists()}

    @cached_property
    def names_an_account(self) -> bool:
        """Whether a Slurm account has the same name, as at sites that give everyone their own."""
        return self.name.lower() in {account.lower() for account in adjustments.known_accounts()}

    def contact_of(self) -> list[tuple[AccountDetails, str]]:
        """Returns each account's contact that is one of their addresses, or has their name before its @."""
        found = []
        for details in AccountDetails.objects.order_by("account"):
            for contact in details.contacts:
                if contact.lower() in self.addresses or contact.lower().startswith(f"{self.name.lower()}@"):
                    found.append((details, contact))
        return found

    def is_known(self) -> bool:
        """Returns whether anything is stored under exactly this name."""
        by_or_about = Q(user__username=people.placeholder_name(self.name))
        by_or_about |= Q(content_type__model="user", object_repr=self.name)
        places = [
            self.tokens,
            people.grants(self.name),
            Coordinator.objects.filter(user=self.name),
            Job.objects.filter(user=self.name),
            AdminLogEntry.objects.filter(by_or_about),
            LogEntry.objects.filter(actor__in=self.actor_names),
            Run.objects.filter(user=self.name),  # last, as it has no index
        ]
        return bool(self.account) or any(place.exists() for place in places)
