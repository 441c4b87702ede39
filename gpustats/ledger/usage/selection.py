"""The questions that rollups can answer: those that choose GPU time by its owner alone."""

from dataclasses import dataclass, replace

from django.db.models import Q, QuerySet

from gpustats.ledger.job_search import OWNER_FIELDS, JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage.owners import Owner

PER_RUN_FIELDS = ("account", "partition", "qos")  # a requeued job may have changed these
REQUEUED = Q(run_count__gt=1)


@dataclass(frozen=True)
class Selection:
    """The owners that a caller may see and that a filter asks for."""

    scope: Scope
    names: dict[str, set[str]]  # by field of `Owner`; a field that is missing may have any

    @property
    def is_of_whole_clusters(self) -> bool:
        return self.scope.is_everything and self.names.keys() <= {"cluster"}

    def has(self, owner: Owner) -> bool:
        is_wanted = all(getattr(owner, field) in names for field, names in self.names.items())
        return is_wanted and self.scope.covers(owner.user, owner.account)

    def condition(self) -> Q:
        """The same as `has`, for a table with the owner's fields."""
        is_wanted = Q(**{f"{field}__in": names for field, names in self.names.items()})
        return is_wanted & self.scope.covered()

    def jobs(self) -> QuerySet[Job]:
        """Returns the jobs that may have time in the selection. Each of their entries must still pass `has`."""
        is_leader = self.scope.accounts and not self.scope.is_everything
        if is_leader or self.names.keys() & PER_RUN_FIELDS:
            return Job.objects.filter(self.condition() | REQUEUED)
        return Job.objects.filter(self.condition())


def select(scope: Scope, chosen: JobFilter) -> Selection | None:
    """Returns a question's selection, or None if it also goes by something other than the owner and the range."""
    if replace(chosen, start=None, end=None, **dict.fromkeys(Owner._fields)) != JobFilter():
        return None
    names = {}
    if any(chosen.values(field) for field in OWNER_FIELDS):
        names = chosen.owners(scope.jobs())
    if chosen.cluster is not None:
        names["cluster"] = set(chosen.values("cluster"))
    return Selection(scope, names)
