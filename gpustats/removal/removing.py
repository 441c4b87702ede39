"""Removes a person, for the command and for Admin."""

from typing import NamedTuple

from django.contrib.auth.models import User
from django.core.cache import cache

from gpustats.access import people
from gpustats.access.models import MAX_USER_NAME_LENGTH
from gpustats.billing import log
from gpustats.billing.lines import counted
from gpustats.ledger import lock
from gpustats.lib.errors import UserError
from gpustats.removal import anonymizing
from gpustats.removal.person import Person
from jobs import pseudonyms


class Plan(NamedTuple):
    """What a removal does, in lines for the admin."""

    ends: list[str]
    job_count: int
    cautions: list[str]  # what it cannot do, and the admin may have to


class Removal(NamedTuple):
    plan: Plan
    pseudonym: str  # "" unless they were anonymized


def find(name: str) -> Person:
    """Returns the person of this name, or raises UserError if they cannot be removed."""
    if not 0 < len(name) <= MAX_USER_NAME_LENGTH or not name.isprintable():
        raise UserError(f"A name must be 1 to {MAX_USER_NAME_LENGTH} printable characters.")
    if pseudonyms.is_pseudonym(name) or name.endswith(people.DELETED_SUFFIX):
        raise UserError(f"{name!r} stands for someone who has already been removed.")
    person = Person(name)
    if not person.is_known():
        raise UserError(f"Nothing is stored under the name {name!r}", "check its spelling and letter case")
    if person.account and people.leaves_no_admin([person.account]):
        raise UserError(people.LAST_ADMIN)
    return person


def plan(person: Person, anonymize: bool) -> Plan:
    ends = []
    if person.account:
        ends.append(f"User: {person.name}")
        if sessions := people.session_keys(person.account):
            ends.append(f"Sessions: {len(sessions)}")
    ends += [f"Token: {token}" for token in person.tokens.filter(is_revoked=False)]
    ends += [f"Grant: {grant}" for grant in people.grants(person.name)]

    cautions = []
    for details, contact in person.contact_of():
        if anonymize and contact.lower() in person.addresses:
            ends.append(f"Contact: {contact} of {details.account}")
        else:
            cautions.append(f"{contact} stays a contact of {details.account}. If it is theirs, take it off there.")
    for coordinator in person.coordinated:
        cautions.append(f"Slurm lists them as a coordinator of {coordinator.account}. End that with sacctmgr.")
    for namesake in User.objects.filter(username__iexact=person.name).exclude(username=person.name):
        shared = " Its jobs count as this person's, and are anonymized too." if anonymize else ""
        cautions.append(f"The user {namesake}, whose name differs only in letter case, stays.{shared}")
    if unfinished := person.jobs.filter(closed_at=None).count():
        cautions.append(f"Not ended yet: {counted(unfinished, 'job')} of theirs. Removal cancels none.")
    if anonymize and person.names_an_account:
        cautions.append(f"The Slurm account {person.name} keeps its name, also in statements and the billing log.")
    return Plan(ends, person.jobs.count(), cautions)


def remove(name: str, anonymize: bool, actor: str) -> Removal:
    """Ends a person's account, sessions, tokens and grants, and may anonymize them. It does all of that or none."""
    pseudonym = ""
    with lock.writing():
        person = find(name)
        done = plan(person, anonymize)
        person.tokens.update(is_revoked=True)
        people.grants(name).delete()
        User.objects.filter(username=name).delete()
        if anonymize:
            pseudonym = anonymizing.anonymize(person)
            if actor in person.actor_names:
                actor = actor.replace(name, pseudonym, 1)
            log.record(actor, "person anonymize", f"{pseudonym}: {counted(done.job_count, 'job')}")
    if anonymize:
        cache.clear()
    return Removal(done, pseudonym)


def summary(name: str, removal: Removal) -> str:
    jobs = counted(removal.plan.job_count, "job")
    if removal.pseudonym:
        return f"Removed {name}, who is now {removal.pseudonym} in {jobs}. Hours and money are unchanged."
    return f"Removed {name}. The name stays on {jobs}."
