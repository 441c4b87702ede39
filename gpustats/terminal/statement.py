"""Statements, for the terminal."""

from gpustats.reports.statement_mail import Letter, Mailing, Outcome
from gpustats.reports.statements import AccountShape, Closability, StatementShape, Summary
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell


def show_list(summaries: list[Summary]) -> None:
    if not summaries:
        screen.show("There are no GPU jobs yet, and so no statements.")
        return
    rows = [[row["month"], row["state"], row["total"], row["currency"]] for row in summaries]
    screen.show(screen.table(["MONTH", "STATE", ">TOTAL", "CURRENCY"], rows))


def show(statement: StatementShape, closability: Closability) -> None:
    state = "closed" if statement["closedAt"] else "open, so this is a preview"
    screen.show(screen.text(f"Statement for {statement['month']} ({statement['timeZone']}), {state}", "bold"))
    rows = [row for account in statement["accounts"] for row in _rows(account)]
    if rows:
        headings = ["ACCOUNT", "KIND", ">GPU-HOURS", ">RATE", f">{statement['currency']}", "~DESCRIPTION"]
        screen.show(screen.table(headings, rows))
    screen.show(screen.text(f"Total: {statement['total']} {statement['currency']}", "bold"))
    if statement["closedAt"] or closability.refusal:
        _show_notes("Left out or in doubt:", statement["leftOut"])
    elif closability.obstacles:
        _show_notes("In the way of closing:", closability.obstacles)
    else:
        _show_notes("Left out or in doubt:", statement["leftOut"])
        screen.show(f"Nothing is in the way of `gpustats statement close {statement['month']}`.")
    if closability.refusal and not statement["closedAt"]:
        screen.show(closability.refusal)


def show_closed(statement: StatementShape) -> None:
    screen.show(f"Closed {statement['month']}, with a total of {statement['total']} {statement['currency']}.")
    _show_notes("Left out or in doubt:", statement["leftOut"])


def show_mailing(mailing: Mailing, outcome: Outcome) -> None:
    sent_now = {(letter.account, letter.recipient) for letter in outcome.sent}
    rows = [
        [letter.account, letter.recipient, _fate(letter, (letter.account, letter.recipient) in sent_now)]
        for letter in mailing.letters
    ]
    screen.show(screen.table(["ACCOUNT", "CONTACT", "MAIL"], rows) if rows else "No account has a contact.")
    if mailing.without_contacts:
        names = ", ".join(name or "(no account)" for name in mailing.without_contacts)
        screen.show(screen.text(f"No contacts: {names}."))
    _show_notes("Failed:", outcome.failures)


def _fate(letter: Letter, is_sent_now: bool) -> str:
    if letter.is_due:
        return "not sent"
    if letter.is_unconfirmed:
        return "may have arrived, so not sent again"
    return "sent" if is_sent_now else "sent earlier"


def _rows(account: AccountShape) -> list[list[Cell]]:
    name = account["account"] or "(no account)"
    rows: list[list[Cell]] = [
        [
            name,
            line["kind"],
            screen.number(line["gpuHours"], 4),
            line["rate"] or "",
            line["amount"],
            line["description"],
        ]
        for line in account["lines"]
    ]
    if len(rows) > 1:
        rows.append([name, "subtotal", " ", " ", account["total"], " "])
    if not rows or account["totalWithChildren"] != account["total"]:
        rows.append([name, "subtotal", " ", " ", account["totalWithChildren"], "With the accounts below it"])
    return rows


def _show_notes(title: str, notes: list[str]) -> None:
    if notes:
        screen.show(title, *(screen.text(f"- {note}") for note in notes))
