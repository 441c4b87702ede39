"""Takes a person's name out of every table. A new column that can hold a name has to be added here."""

from django.contrib.admin.models import LogEntry as AdminLogEntry
from django.contrib.auth.models import User
from django.db.models import Min, Value
from django.db.models.functions import Lower, Replace

from gpustats.access import people
from gpustats.access.models import SignInAttempt
from gpustats.billing import names
from gpustats.billing.models import Adjustment, Delivery, Line, LogEntry, Statement
from gpustats.ledger import lock
from gpustats.ledger.models import Job, Repair, SetAside, Task
from gpustats.ledger.usage import rollups
from gpustats.notices import subscribers
from gpustats.policy.models import Action
from gpustats.removal.mentions import Mentions
from gpustats.removal.person import Person
from jobs import pseudonyms


def anonymize(person: Person) -> str:
    """Returns the pseudonym that now stands for the person. Needs the ledger's lock."""
    pseudonym = pseudonyms.create(person.name)
    _in_jobs(person, pseudonym)
    names.replace_user(person.name, pseudonym)
    _in_access(person, pseudonym)
    _in_mail(person)
    _as_actor(person, pseudonym)
    _in_text(person, pseudonym)
    return pseudonym


def _in_jobs(person: Person, pseudonym: str) -> None:
    first_start = person.jobs.aggregate(first=Min("start"))["first"]
    spellings = {person.name, *person.jobs.values_list("user", flat=True).distinct()}
    person.jobs.update(user=pseudonym, name="")
    Action.objects.filter(user__iexact=person.name).update(user=pseudonym)
    Job.objects.filter(user="", last_run__name="").exclude(name="").update(name="")  # whose run named no user
    if first_start is not None:
        lock.note_change([first_start])
    for spelling in spellings:
        rollups.forget_user(spelling)


def _in_access(person: Person, pseudonym: str) -> None:
    person.tokens.update(name=pseudonym, purpose="")
    person.coordinated.delete()
    SignInAttempt.objects.filter(name__iexact=person.name).delete()
    placeholder = User.objects.filter(username=people.placeholder_name(person.name))
    placeholder.update(username=people.placeholder_name(pseudonym))


def _in_mail(person: Person) -> None:
    """Takes their addresses off the accounts, and so no mail is sent again when its record is deleted."""
    subscribers.forget(person.name)
    for details, contact in person.contact_of():
        if contact.lower() in person.addresses:
            details.contacts.remove(contact)
            details.save()
    Delivery.objects.alias(address=Lower("recipient")).filter(address__in=person.addresses).delete()


def _as_actor(person: Person, pseudonym: str) -> None:
    columns = [
        (Action.objects.all(), "actor"),
        (Repair.objects.all(), "by"),
        (LogEntry.objects.all(), "actor"),
        (names.unguarded(Statement), "closed_by"),
        (names.unguarded(Adjustment), "actor"),
    ]
    for rows, column in columns:
        theirs = rows.filter(**{f"{column}__in": person.actor_names})
        theirs.update(**{column: Replace(column, Value(person.name), Value(pseudonym))})


def _in_text(person: Person, pseudonym: str) -> None:
    other_words = set(person.addresses)
    if person.account and person.account.first_name and person.account.last_name:
        other_words.add(person.account.get_full_name())
    every_mention = Mentions({person.name, *other_words}, pseudonym)
    columns = [
        (Action.objects.all(), "detail"),
        (AdminLogEntry.objects.all(), "object_repr"),
        (Repair.objects.all(), "note"),
        (SetAside.objects.all(), "reason"),
        (Task.objects.all(), "error"),
        (Delivery.objects.all(), "error"),
    ]
    for rows, column in columns:
        every_mention.replace_in(rows, column)

    # In billing, the word is more likely to mean the account, whose trail must stay readable.
    in_billing = Mentions(other_words, pseudonym) if person.names_an_account else every_mention
    in_billing.replace_in(LogEntry.objects.all(), "detail")
    in_billing.replace_in(names.unguarded(Adjustment), "description")
    in_billing.replace_in(names.unguarded(Line).filter(kind=Line.Kind.ADJUSTMENT), "description")
