"""`gpustats usage`: GPU time and cost, added up by one key."""

import argparse
import sys
from typing import Any

from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell, number
from gpustats.terminal.source import Shape, Source

HELP = "Show GPU-hours and cost by account, user or another key"
KEYS = "user, account, department, partition, qos, cluster, model, node, day, month or job"
HOURS_FIELDS = {
    "ALLOCATED": "allocatedGpuHours",
    "MEASURED": "gpuHours",
    "WASTED": "wastedGpuHours",
    "IDLE": "idleGpuHours",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", default="account", metavar="KEY", help=f"{KEYS} (default: account)")
    parser.add_argument(
        "--from", metavar="T", help="2026-03-01, an ISO time, or an age such as 30d (default: all time)"
    )
    parser.add_argument("--to", metavar="T", help="the same; a date includes that day")
    parser.add_argument("--user", help="only this Slurm user's jobs")
    parser.add_argument("--account", help="only what this Slurm account pays for")
    parser.add_argument("--csv", action="store_true", help="print every column as CSV")


def run(source: Source, options: dict[str, Any]) -> None:
    if options["csv"] and options["json"]:
        raise UserError("--csv and --json exclude each other", "give one")
    query = {name: options[name] for name in ("by", "from", "to", "cluster", "user", "account")}
    if options["csv"]:
        _write_csv(source.body("usage", query | {"format": "csv"}))
    elif options["json"]:
        screen.show_json(source.get("usage", **query))
    else:
        _show(source.get("usage", **query), options)


def _write_csv(body: bytes) -> None:
    if sys.stdout.isatty():
        print(*map(screen.printable, body.decode(errors="replace").splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.flush()


def _show(usage: Shape, options: dict[str, Any]) -> None:
    results = usage["results"]
    by = options["by"] or "account"
    span = f"from {options['from'] or 'the start'} to {options['to'] or 'now'}"
    if options["user"]:
        span += f", of {options['user']}"
    if options["account"]:
        span += f", in {options['account']}"
    captured_until = screen.when(usage["capturedUntil"])
    slurm_read_until = screen.when(usage["slurmReadUntil"])
    footer = screen.text(f"Captured to {captured_until}; Slurm read to {slurm_read_until}.", "dim")
    if not results:
        screen.show(screen.text(f"No GPU time {span}."), footer)
        return
    is_priced = any(row["cost"] is not None for row in results)
    headings = [by.upper(), ">JOBS", *(f">{name}" for name in HOURS_FIELDS), ">UTIL", ">COVERAGE"]
    if is_priced:
        headings.append(f">{usage['currency']}")
    if by == "job":
        headings += ["~USER", "~NAME"]
    rows = [_cells(row, by, is_priced) for row in results]
    screen.show(screen.text(f"GPU-hours by {by}, {span}", "bold"), screen.table(headings, rows), footer)


def _cells(row: Shape, by: str, is_priced: bool) -> list[Cell]:
    cells: list[Cell] = [row["key"], str(row["jobs"])]
    cells += [number(row[field]) for field in HOURS_FIELDS.values()]
    cells += [screen.utilization(row["avgUtilization"]), screen.percent(row["coveragePct"])]
    if is_priced:
        cells.append(number(row["cost"]))
    if by == "job":
        cells += [row["userName"], row["jobName"]]
    return cells
