"""Reads accounts and coordinators from what sacctmgr prints, or from slurmrestd's replies."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from jobs import files, slurm_json
from jobs.accounts import ROOT
from jobs.errors import SlurmError

TREE_QUERY = ["show", "associations", "format=Cluster,Account,User,ParentName"]
COORDINATOR_QUERY = ["show", "accounts", "withcoord", "format=Account,Coordinators"]
FIX = f"make it with `sacctmgr --parsable2 {' '.join(TREE_QUERY)}`"
MAX_CHARACTERS = 100_000_000
MAX_NAME_CHARACTERS = 255
DELIMITERS = "|\t;,"  # sacctmgr's own, and those that a spreadsheet saves with
HEADINGS = {  # without spaces or capitals; some differ between releases
    "cluster": "cluster",
    "account": "account",
    "user": "user",
    "parentname": "parent",
    "parname": "parent",
    "id": "id",
    "parentid": "parent_id",
    "parid": "parent_id",
    "coordaccounts": "coordinators",
}

Row = dict[str, str]  # by the values of HEADINGS


@dataclass
class Listing:
    """What Slurm says of its accounts."""

    parents: dict[tuple[str, str], str] = field(default_factory=dict)  # by cluster and account
    coordinators: dict[str, set[str]] = field(default_factory=dict)  # by account; empty if they were not listed

    def add(self, cluster: str, account: str, parent: str) -> None:
        account = _name(account)
        parent = _name(parent)
        known_parent = self.parents.setdefault((_name(cluster), account), parent)
        if known_parent != parent:
            raise SlurmError(f"{account!r} is listed under both {known_parent!r} and {parent!r}", FIX)


def read_file(file: IO[bytes]) -> Listing:
    with files.opened(file) as stream:
        text = stream.read(MAX_CHARACTERS + 1).replace("\ufeff", "")
    if len(text) > MAX_CHARACTERS:
        raise SlurmError(f"The input is longer than the limit of {MAX_CHARACTERS:,} characters", FIX)
    if not text.strip():
        raise SlurmError("The input is empty", FIX)
    if files.JSON_START.match(text):
        return from_replies(files.documents(text))
    return from_text(text)


def from_replies(replies: Iterable[Any]) -> Listing:
    """Reads replies to /associations or /accounts, which `sacctmgr --json` also prints."""
    listing = Listing()
    for reply in replies:
        if faults := "; ".join(error.words for error in slurm_json.errors(reply)):
            raise SlurmError(f"Slurm's reply holds an error ({faults})", "fix that and ask again")
        for association in _objects(reply, "associations"):
            if association.get("user") or _is_deleted(association):
                continue
            if account := association.get("account"):
                parent = association.get("parent_account")
                if not parent and account != ROOT:
                    raise SlurmError(f"The JSON gives no parent_account for {_name(account)!r}", FIX)
                listing.add(association.get("cluster") or "", account, parent or "")
        for account in _objects(reply, "accounts"):
            if not _is_deleted(account):
                users = {_name(user.get("name")) for user in _objects(account, "coordinators")}
                listing.coordinators[_name(account.get("name"))] = users
    return _not_empty(listing)


def from_text(text: str) -> Listing:
    """Reads sacctmgr's associations, or its accounts with their coordinators."""
    listing = Listing()
    account_rows = []
    for row in _rows(text.splitlines()):
        if "coordinators" in row:
            users = {_name(user) for user in row["coordinators"].split(",")}
            listing.coordinators[_name(row["account"])] = users - {""}
        elif row["account"].strip() and not row.get("user", "").strip():
            account_rows.append(row)

    for row, parent in _with_parents(account_rows):
        if parent or _name(row["account"]) == ROOT or "user" in row:  # with no such column, it is a user's row
            listing.add(row.get("cluster", ""), row["account"], parent)
    if account_rows and not any(listing.parents.values()) and {_name(row["account"]) for row in account_rows} != {ROOT}:
        raise SlurmError("The input does not say which account is under which, as sacctmgr leaves that out", FIX)
    return _not_empty(listing)


def _with_parents(rows: list[Row]) -> Iterator[tuple[Row, str]]:
    """Yields each row with its parent: by name, by id, or by the indentation that the option `tree` gives."""
    name_by_id = {(row.get("cluster"), row.get("id")): row["account"].strip() for row in rows}
    path: list[str] = []  # from the top to the last row, as indented
    for row in rows:
        if "parent" in row:
            parent = row["parent"].strip()
        elif "id" in row and "parent_id" in row:
            parent = name_by_id.get((row.get("cluster"), row["parent_id"]), "")
        else:
            while path and _indent(path[-1]) >= _indent(row["account"]):
                path.pop()
            parent = path[-1].strip() if path else ""
            path.append(row["account"])
        is_users_row = "user" not in row and parent == row["account"].strip()
        if not is_users_row:
            yield row, parent


def _indent(cell: str) -> int:
    return len(cell) - len(cell.lstrip())


def _rows(lines: list[str]) -> Iterator[Row]:
    """Yields the rows under each header, since several outputs may have been appended to one file."""
    columns: list[str] = []
    delimiter = ""
    for number, line in enumerate(lines, 1):
        if header := _header(line):
            delimiter, columns = header
        elif columns and re.search(r"\w", line):
            cells = _cells(line, delimiter)
            if len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
                raise SlurmError(f"Line {number} has {len(cells)} fields where the header has {len(columns)}", FIX)
            yield dict(zip(columns, cells, strict=False))
    if not columns:
        raise SlurmError("The input is neither Slurm's JSON nor sacctmgr's parsable text with its header", FIX)


def _header(line: str) -> tuple[str, list[str]] | None:
    """Returns a header's delimiter and columns, or None if the line is no header."""
    if "account" not in line.lower():
        return None
    for delimiter in DELIMITERS:
        headings = [re.sub(r"[\s_]", "", cell.lower()) for cell in _cells(line.rstrip(delimiter), delimiter)]
        if "account" in headings and len(HEADINGS.keys() & headings) > 1:
            return delimiter, [HEADINGS.get(heading, "") for heading in headings]
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error as error:
        raise SlurmError(f"A line cannot be read ({error})", FIX) from None


def _objects(parent: Any, key: str) -> list[dict[str, Any]]:
    children = parent.get(key) if isinstance(parent, dict) else None
    return [child for child in children if isinstance(child, dict)] if isinstance(children, list) else []


def _is_deleted(entry: dict[str, Any]) -> bool:
    return "DELETED" in str(entry.get("flags"))


def _name(text: object) -> str:
    if not isinstance(text, str) or len(text) > MAX_NAME_CHARACTERS or not text.strip().isprintable():
        raise SlurmError(f"{str(text)[:40]!r} is not a name that Slurm would give", FIX)
    return text.strip()


def _not_empty(listing: Listing) -> Listing:
    """Slurm always has the account root, so a list with none is a fault and never news."""
    if not listing.parents and not listing.coordinators:
        raise SlurmError("No account is listed", "ask Slurm as a user who may see them all, such as an operator")
    return listing
