"""Keeps the names of anonymized people out of Slurm's records. The caller holds the write lock."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from django.db.models import Max

from jobs import details
from jobs.models import Pseudonym, Run
from jobs.record import Record

# No Unix name, sign-in name or mail address has a colon. So nobody can pass for a pseudonym, or be mailed as one.
PREFIX = "removed:"
PERSONAL_FIELDS = ("name", "submit_line", "reason_note", *details.PATH_FIELDS)


def is_pseudonym(user: str) -> bool:
    return user.startswith(PREFIX)


def create(user: str) -> str:
    """Makes a pseudonym, gives it to the user's stored runs, and returns it."""
    runs = Run.objects.filter(user__iexact=user)  # accounting gives names in lower case, and the controller does not
    last_submit = runs.aggregate(last=Max("submit"))["last"] or 0
    # Not the site's secret key, which a site may lose or replace.
    salt = Pseudonym.objects.values_list("salt", flat=True).first() or secrets.token_hex(16)
    pseudonym = Pseudonym.objects.create(
        name=PREFIX + secrets.token_hex(5),
        salt=salt,
        digest=_digest(salt, user),
        until=max(int(time.time()), last_submit),  # Slurm's clock may be ahead of ours
    )
    blanks = dict.fromkeys(PERSONAL_FIELDS, "")
    Run.objects.filter(user="", job_id__in=runs.values("job_id")).update(**blanks)
    runs.update(user=pseudonym.name, controller_mark=None, accounting_mark=None, **blanks)
    return pseudonym.name


def by_user(users: Iterable[str]) -> dict[str, list[Pseudonym]]:
    """Returns the pseudonyms of those of the names that have any, oldest first."""
    pseudonyms = list(Pseudonym.objects.order_by("until"))
    if not pseudonyms:
        return {}
    by_digest = defaultdict(list)
    for pseudonym in pseudonyms:
        by_digest[pseudonym.digest].append(pseudonym)
    digests = {user: _digest(pseudonyms[0].salt, user) for user in set(users)}
    return {user: by_digest[digest] for user, digest in digests.items() if digest in by_digest}


def with_pseudonyms(records: Sequence[Record], stored: Iterable[Record]) -> Sequence[Record]:
    """Returns the records, with a pseudonym as the user of each job that an anonymized person had submitted.

    `stored` are the runs that have the same raw ids. A job submitted since is left alone: the name may be another's.
    """
    pseudonyms = by_user(record.user for record in records)
    if not pseudonyms:
        return records
    # A requeue gives a job a new submit time, so its earlier runs tell whose it is.
    known_jobs = {(run.job_id, run.user) for run in stored}
    for record in records:
        in_time = [each for each in pseudonyms.get(record.user, ()) if record.submit <= each.until]
        if in_time:
            known_jobs.add((record.job_id, in_time[0].name))

    renamed = []
    for record in records:
        names = [each.name for each in pseudonyms.get(record.user, ()) if (record.job_id, each.name) in known_jobs]
        renamed.append(replace(record, user=names[0]) if names else record)
    return renamed


def blank_personal_fields(runs: list[Record]) -> None:
    """Blanks, in place, those of one raw id's runs that are an anonymized person's, or that may be."""
    if not any(is_pseudonym(run.user) for run in runs):
        return
    for position, run in enumerate(runs):
        if is_pseudonym(run.user) or not run.user:
            runs[position] = replace(run)
            for name in PERSONAL_FIELDS:
                setattr(runs[position], name, "")


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256((salt + user.lower()).encode(errors="replace")).hexdigest()
