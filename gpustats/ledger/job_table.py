"""Lets queries of jobs read rows that are not stored, so that every filter, ordering and sum treats them alike.

Django has no public way to select from a subquery, so this uses its `BaseTable` and `Col`. It only supplies rows:
`Scope.jobs` filters them in the ordinary way, so if Django changes, a query fails and shows nothing.
"""

from typing import Any

import orjson
from django.db import connection
from django.db.models import JSONField, Q, QuerySet
from django.db.models.expressions import Col
from django.db.models.sql.datastructures import BaseTable

from gpustats.ledger.models import Job

PART_RUN_IDS = JSONField(null=True)  # a column that only this table has
PART_RUN_IDS.set_attributes_from_name("part_run_ids")
PART_RUN_IDS.model = Job
COLUMNS = [*Job._meta.concrete_fields, PART_RUN_IDS]
IS_PART = Q(part_run_ids__isnull=False)


class _Subquery(BaseTable):
    """Stands in a query's FROM, under the name of the jobs' table."""

    def __init__(self, alias: str | None, sql: str, params: tuple[Any, ...]) -> None:
        super().__init__(Job._meta.db_table, alias)
        self.sql = sql
        self.params = params

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        return f"({self.sql}) {compiler.quote_name_unless_alias(self.table_alias)}", self.params

    def relabeled_clone(self, change_map: dict[Any, str]) -> "_Subquery":
        return _Subquery(change_map.get(self.table_alias, self.table_alias), self.sql, self.params)


def union(stored: QuerySet[Job], unstored: list[Job]) -> QuerySet[Job]:
    """Returns both as one set of jobs. Unlike Django's own union, it can be filtered further."""
    stored_sql, stored_params = stored.query.sql_with_params()
    no_part = f"CAST(NULL AS {PART_RUN_IDS.db_type(connection)}) AS {PART_RUN_IDS.column}"
    sql = f"SELECT whole.*, {no_part} FROM ({stored_sql}) whole UNION ALL {_select_from_json()}"
    rows = [[getattr(job, column.attname) for column in COLUMNS] for job in unstored]

    jobs = Job.objects.all()
    alias = jobs.query.join(_Subquery(None, sql, (*stored_params, orjson.dumps(rows).decode())))
    return jobs.annotate(**{PART_RUN_IDS.name: Col(alias, PART_RUN_IDS)})


def may_have_parts(jobs: QuerySet[Job]) -> bool:
    """Returns whether the jobs come from `union`. It does not ask the database."""
    return PART_RUN_IDS.name in jobs.query.annotations


def is_whole(jobs: QuerySet[Job]) -> Q:
    """Matches those of the jobs that are not parts."""
    return ~IS_PART if may_have_parts(jobs) else Q()


def parts_among(jobs: QuerySet[Job]) -> list[Job]:
    if not may_have_parts(jobs):
        return []
    return list(jobs.filter(IS_PART))


def _select_from_json() -> str:
    """Returns SQL that reads rows from one JSON parameter, since a query may have only so many parameters."""
    if connection.vendor == "postgresql":
        cell = "value ->> {}"
        source = "json_array_elements(CAST(%s AS json))"
    else:
        cell = "json_extract(value, '$[{}]')"
        source = "json_each(%s)"
    cells = [f"CAST({cell.format(index)} AS {column.db_type(connection)})" for index, column in enumerate(COLUMNS)]
    return f"SELECT {', '.join(cells)} FROM {source}"
