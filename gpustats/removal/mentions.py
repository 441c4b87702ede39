"""Finds a person in text that people or logs wrote."""

import re
from collections.abc import Collection
from typing import Any

from django.db.models import Q, QuerySet

from gpustats.lib.addresses import DOMAIN

# So that ana is not found in banana, ana-lab or ana.b, nor 1200 in the amount 1200.50.
BEFORE = r"(?<![\w@+-])(?<!\w\.)"
AFTER = r"(?![\w@+-]|\.\w)"


class Mentions:
    """Some words that mean one person, in any letter case. Each may also begin a mail address."""

    def __init__(self, words: Collection[str], pseudonym: str) -> None:
        self.words = sorted(words, key=len, reverse=True)  # a full name before the user name that it begins with
        self.pseudonym = pseudonym
        any_word = "|".join(map(re.escape, self.words))
        self.pattern = re.compile(rf"{BEFORE}(?:{any_word})(?:@{DOMAIN.pattern})?{AFTER}", re.IGNORECASE)

    def replace_in(self, rows: QuerySet[Any], column: str) -> None:
        """Puts the pseudonym in place of each mention in a column."""
        may_mention = Q(pk__in=[])
        for word in self.words:
            may_mention |= Q(**{f"{column}__icontains": word})
        for key, text in list(rows.filter(may_mention).values_list("pk", column)):
            replaced = self.pattern.sub(self.pseudonym, text)
            if replaced != text:
                rows.filter(pk=key).update(**{column: replaced})
