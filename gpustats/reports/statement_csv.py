"""Statements as tables for finance. There are no rows of totals, so the amounts add up to the statement's."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from django.utils.text import slugify

from gpustats.reports.statement_jobs import JobShape
from gpustats.reports.statements import StatementShape, Summary

# Money goes out as a Decimal, since text that starts with a minus sign would be quoted as a formula.
Row = dict[str, object]

SUMMARY_COLUMNS = ["Statement", "State", "Total", "Currency"]
LINE_COLUMNS = [
    "Billed GPU-hours", "Rate per GPU-hour", "Amount", "Currency", "Account", "Parent account", "Cost centre",
    "Statement", "State", "Kind", "For month", "Description", "Cluster", "Partition", "QOS", "GPU model",
]  # fmt: skip
JOB_COLUMNS = [
    "Billed GPU-hours", "Rate per GPU-hour", "Amount", "Currency", "Account", "Job", "Job name", "User", "Cluster",
    "Start", "End", "GPU model", "Basis", "Kind", "For month",
]  # fmt: skip


def file_name(stem: str, account: str | None) -> str:
    return stem if account is None else f"{stem}-{slugify(account)[:100] or 'no-account'}"


def summary_rows(summaries: list[Summary]) -> Iterator[Row]:
    for summary in summaries:
        yield {
            "Statement": summary["month"],
            "State": summary["state"],
            "Total": Decimal(summary["total"]),
            "Currency": summary["currency"],
        }


def line_rows(statement: StatementShape) -> Iterator[Row]:
    for account in statement["accounts"]:
        for line in account["lines"]:
            yield {
                "Billed GPU-hours": line["gpuHours"],
                "Rate per GPU-hour": line["rate"],
                "Amount": Decimal(line["amount"]),
                "Currency": statement["currency"],
                "Account": account["account"],
                "Parent account": account["parent"],
                "Cost centre": account["costCentre"],
                "Statement": statement["month"],
                "State": statement["state"],
                "Kind": line["kind"],
                "For month": line["month"],
                "Description": line["description"],
                "Cluster": line["cluster"],
                "Partition": line["partition"],
                "QOS": line["qos"],
                "GPU model": line["model"],
            }


def job_rows(jobs: Iterable[JobShape], currency: str) -> Iterator[Row]:
    for job in jobs:
        yield {
            "Billed GPU-hours": job["gpuHours"],
            "Rate per GPU-hour": job["rate"],
            "Amount": Decimal(job["amount"]),
            "Currency": currency,
            "Account": job["account"],
            "Job": job["displayId"],
            "Job name": job["name"],
            "User": job["userName"],
            "Cluster": job["cluster"],
            "Start": job["start"],
            "End": job["end"],
            "GPU model": job["model"],
            "Basis": job["basis"],
            "Kind": job["kind"],
            "For month": job["month"],
        }
