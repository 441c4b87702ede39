"""What an admin copies from a card: the line that drains its node, and a summary for its vendor."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from gpustats.accounting.devices import is_address
from gpustats.accounting.health.reasons import State
from gpustats.accounting.health.signs import has_uuid
from gpustats.reports.cards import CardShape

ONE_NODE = re.compile(r"\w[\w.-]*", re.ASCII)  # scontrol would take commas and brackets for a list
MOST_VENDOR_EVENTS = 20


def drain_command(card: CardShape) -> str | None:
    """Returns None if there is no cause to drain, or if the exporter's name for the node cannot be Slurm's."""
    node = card["node"]
    if card["state"] not in (State.FAULTY, State.SUSPECT):
        return None
    if not ONE_NODE.fullmatch(node) or is_address(node) or node.upper() == "ALL":
        return None
    codes = ", ".join(reason["code"] for reason in card["reasons"])
    reason = f"GPU {card['index']} is {card['state']}: {codes}"
    return shlex.join(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"])


def vendor_summary(card: CardShape, events: Sequence[Any]) -> str:
    """Returns plain text that may leave the site, so it names no person and no job. `events` are newest first."""
    lines = [
        f"Model: {card['model'] or 'unknown'}",
        f"UUID: {card['uuid'] if has_uuid(card['uuid']) else 'not published'}",
        f"Place: GPU {card['index']} of {card['node']}",
        f"Monitored: {card['firstSeen']} to {card['lastSeen']}",
        f"State: {card['state']}",
    ]
    lines += [f"  Since {reason['since']}: {reason['message']}" for reason in card["reasons"]]
    if card["unchecked"]:
        lines.append(f"Not monitored: {', '.join(card['unchecked'])}")

    # A program's own XIDs say nothing of the card.
    of_hardware = [event for event in events if event["xidClass"] != "program"]
    if of_hardware:
        lines += ["", "Events, newest first:"]
    for event in of_hardware[:MOST_VENDOR_EVENTS]:
        message = "Marked repaired." if event["code"] == "repaired" else event["message"]
        lines.append(f"  {event['time']}  {message}")
    if len(of_hardware) > MOST_VENDOR_EVENTS:
        lines.append("  Earlier events are left out.")
    return "\n".join(lines)
