"""`gpustats gpus`: the cards that are not ok, and why."""

import argparse
from collections import Counter
from typing import Any
from urllib.parse import parse_qs, urlsplit

from rich.text import Text

from gpustats.accounting.health.reasons import State
from gpustats.terminal import screen
from gpustats.terminal.screen import Cell
from gpustats.terminal.source import Shape, Source

HELP = "Show the GPUs that are faulty, suspect or unknown, and why"
COLOURS = {State.FAULTY: "red", State.SUSPECT: "yellow"}
CARDS_PER_REQUEST = "1000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state", choices=[state.value for state in State], help="only the cards in this state")
    parser.add_argument("--node", help="every card of this node")
    parser.add_argument("--all", action="store_true", help="also those that are ok, or have been removed")


def run(source: Source, options: dict[str, Any]) -> None:
    cards = _cards(source, {name: options[name] for name in ("state", "node", "cluster")})
    if options["json"]:
        screen.show_json({"results": cards})
    elif not cards:
        screen.show(screen.text("No card matches. A card is known a few minutes after its first samples."))
    else:
        _show(cards, options)


def _cards(source: Source, filters: dict[str, str | None]) -> list[Shape]:
    cards = []
    cursor = None
    while True:
        page = source.get("gpus", limit=CARDS_PER_REQUEST, cursor=cursor, **filters)
        cards += page["results"]
        if not page["next"]:
            return cards
        (cursor,) = parse_qs(urlsplit(page["next"]).query)["cursor"]


def _show(cards: list[Shape], options: dict[str, Any]) -> None:
    present = [card for card in cards if not card["isRemoved"]]
    counts = Counter(card["state"] for card in present)
    screen.show(screen.text(", ".join(f"{counts[state]} {state}" for state in State), "bold"))

    listed = cards if options["all"] else present
    if not (options["all"] or options["state"] or options["node"]):
        listed = [card for card in present if card["state"] != State.OK]
    listed = sorted(listed, key=lambda card: list(State).index(State(card["state"])))
    if listed:
        has_clusters = len({card["cluster"] for card in cards}) > 1
        headings = ["NODE", "GPU", "STATE", "REASONS", "~MODEL", "~UUID"]
        screen.show(screen.table(headings, [_cells(card, has_clusters) for card in listed]))
    for card in listed:
        _explain(card)
    if unchecked := sorted({title for card in present for title in card["unchecked"]}):
        screen.show(Text(), screen.text(f"Not checked on every card: {', '.join(unchecked)}.", "dim"))


def _cells(card: Shape, has_clusters: bool) -> list[Cell]:
    node = f"{card['cluster']}/{card['node']}" if has_clusters else card["node"]
    state = screen.text("removed" if card["isRemoved"] else card["state"], COLOURS.get(card["state"], ""))
    codes = ",".join(reason["code"] for reason in card["reasons"])
    return [node, card["index"], state, codes, card["model"], card["uuid"]]


def _explain(card: Shape) -> None:
    for reason in card["reasons"]:
        heading = f"{card['node']} GPU {card['index']}: {reason['code']}, since {screen.when(reason['since'])}"
        screen.show(Text(), screen.text(heading, "bold"))
        screen.show(screen.text(f"  {reason['message']}"), screen.text(f"  {reason['remedy']}"))
