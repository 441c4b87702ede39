"""The part of the ledger that a caller may see."""

from dataclasses import dataclass

from django.db.models import Q, QuerySet

from gpustats.ledger import job_table, parts
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job


@dataclass(frozen=True)
class Scope:
    """Everything, or one user's jobs and the runs that some accounts pay for. `Scope()` is nothing."""

    is_everything: bool = False
    user: str = ""
    accounts: tuple[str, ...] = ()

    def jobs(self) -> QuerySet[Job]:
        """Returns the jobs as the caller may see them. Of one that other accounts paid for too, that is a part."""
        if self.is_everything:
            return Job.objects.all()
        if not self.user:  # jobs of unknown owners have no user name either
            return Job.objects.none()
        sees_whole = Q(user=self.user) | Q(account__in=self.accounts, other_accounts="")
        if not self.accounts:
            return Job.objects.filter(sees_whole)

        with one_state():
            moved = parts.moved_jobs(self.accounts, Job.objects.exclude(user=self.user))
            paid = parts.paid_by(self.accounts, moved)
        sees_whole |= Q(id__in=[job.id for job in paid if not job.is_part])
        whole = Job.objects.filter(sees_whole)
        paid_parts = [job for job in paid if job.is_part]
        if not paid_parts:
            return whole
        # Filtered once more, so that access does not rest on how the union is made.
        return job_table.union(whole, paid_parts).filter(sees_whole | job_table.IS_PART)

    def covers(self, user: str, account: str) -> bool:
        """Returns whether the caller may see a run of this user that this account pays for."""
        if self.is_everything:
            return True
        return bool(self.user) and (user == self.user or account in self.accounts)

    def covered(self) -> Q:
        """The same as `covers`, for a table with a user and an account."""
        if self.is_everything:
            return Q()
        if not self.user:
            return Q(pk__in=[])
        return Q(user=self.user) | Q(account__in=self.accounts)


EVERYTHING = Scope(is_everything=True)
NOTHING = Scope()
