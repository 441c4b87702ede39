"""The part of the ledger that a caller may see."""

from dataclasses import dataclass

from django.db.models import Q, QuerySet

from gpustats.ledger.models import Job


@dataclass(frozen=True)
class Scope:
    """Everything, or one user's jobs and those of some accounts. `Scope()` is nothing."""

    is_everything: bool = False
    user: str = ""
    accounts: tuple[str, ...] = ()

    def jobs(self) -> QuerySet[Job]:
        if self.is_everything:
            return Job.objects.all()
        if not self.user:  # jobs of unknown owners have no user name either
            return Job.objects.none()
        return Job.objects.filter(Q(user=self.user) | Q(account__in=self.accounts))


EVERYTHING = Scope(is_everything=True)
NOTHING = Scope()
