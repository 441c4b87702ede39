"""The pages of nodes: the grid, the card that opens over a tile, and one node."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.accounting.health.signs import card_id
from gpustats.ledger.supply.nodes import label_of
from gpustats.reports import fleet_health, live_nodes, node_detail, node_states, params
from gpustats.reports.cards import CardShape
from gpustats.reports.node_states import DeviceState, Gap, NodeState, Use
from gpustats.web import inputs
from gpustats.web.pages import page
from gpustats.web.templatetags.figures import level
from gpustats.web.views import jobs


class DeviceFilter(NamedTuple):
    label: str
    meaning: str
    matches: Callable[[DeviceState], bool]


FILTERS = {
    "idle": DeviceFilter("Idle", "held by a job that is not using it", lambda state: state.use is Use.IDLE),
    "free": DeviceFilter("Free", "with no job and no work", lambda state: state.use is Use.FREE),
    "unknown": DeviceFilter("Unknown", "that may or may not be free", lambda state: state.use is Use.UNKNOWN),
    "out": DeviceFilter("Out of service", "on a node where Slurm starts no job", lambda state: state.is_node_out),
    "stale": DeviceFilter("Stale label", "whose label names a job that has left", lambda state: bool(state.stale_ids)),
}
GAP_LABELS = {
    Gap.NO_PROMETHEUS: "As last captured",
    Gap.NO_SAMPLES: "No samples: as last seen",
    Gap.NEVER_MEASURED: "Never measured",
    Gap.NO_LABELS: "No job labels",
    Gap.UNLABELLED_JOB: "A job has no label",
    Gap.MISSING_CARDS: "A GPU sends no samples",
}


class GridParams(params.ClusterParams):
    search = params.Text("Words to find in the node's name, cluster or GPU model")
    show = serializers.ChoiceField(list(FILTERS), required=False)


class Cell(NamedTuple):
    text: str
    css_class: str


class Tile(NamedTuple):
    name: str
    model: str
    cells: list[Cell]
    notes: list[str]


class FilterLink(NamedTuple):
    name: str
    label: str
    device_count: int


@page
def grid(request: HttpRequest, caller: Caller) -> HttpResponse:
    typed_in = inputs.read(request, GridParams)
    asked = typed_in.asked
    label = label_of(asked["cluster"]) if "cluster" in asked else None
    tier, nodes = node_states.all_nodes(label)
    words = asked.get("search", "").lower().split()
    nodes = [node for node in nodes if _has_words(node, words)]
    chosen = FILTERS.get(asked.get("show", ""))

    sick_by_node = fleet_health.sick_by_node(caller)
    clusters = defaultdict(list)
    shown: list[DeviceState] = []
    for node in nodes:
        states = [state for state in node.devices if not chosen or chosen.matches(state)]
        if states:
            sick = sick_by_node.get(node.key, [])
            cells = [_marked(_cell(state, is_named=chosen is not None), state, sick) for state in states]
            clusters[node.cluster].append(Tile(node.name, node.model, cells, _health_notes(sick) + _notes(node)))
            shown += states
    instance_count = sum(bool(state.device.instance) for state in shown)
    context = {
        "tier": tier,
        "inputs": typed_in,
        "asked": asked,
        "chosen": chosen,
        "filters": _filter_links(nodes),
        "clusters": dict(clusters),
        "gpus": node_states.count_cards(nodes),
        "shown": {"cards": len(shown) - instance_count, "instances": instance_count},
    }
    return render(request, "nodes.html", context, status=typed_in.status)


def _has_words(node: NodeState, words: list[str]) -> bool:
    searched = f"{node.cluster} {node.name} {node.model}".lower()
    return all(word in searched for word in words)


def _filter_links(nodes: list[NodeState]) -> list[FilterLink]:
    states = [state for node in nodes for state in node.devices]
    links = []
    for name, device_filter in FILTERS.items():
        links.append(FilterLink(name, device_filter.label, sum(map(device_filter.matches, states))))
    return links


def _notes(node: NodeState) -> list[str]:
    notes = [node.out_of_service.capitalize()] if node.out_of_service else []
    notes += [GAP_LABELS[gap] for gap in node.gaps]
    if any(state.stale_ids for state in node.devices):
        notes.append("Stale label")
    return notes


def _health_notes(sick: list[CardShape]) -> list[str]:
    indices = defaultdict(list)
    for card in sick:
        indices[card["state"]].append(card["index"])
    return [f"GPU {', '.join(of_state)} {state}" for state, of_state in indices.items()]


def _marked(cell: Cell, state: DeviceState, sick: list[CardShape]) -> Cell:
    """Marks the cell of a sick card. One that has gone silent is known here only by its index."""
    for card in sick:
        if card["uuid"] == card_id(state.device) or (state.is_silent and card["index"] == state.device.gpu):
            return cell._replace(css_class=f"{cell.css_class} mark-{card['state']}")
    return cell


def _cell(state: DeviceState, is_named: bool) -> Cell:
    """Returns a device's cell. Where only some are shown, its place does not tell which it is, so it is named."""
    figure = "?" if state.utilization is None else f"{state.utilization:.0f}"
    if state.is_silent:
        cell = Cell(figure, "level-none silent")
    elif state.use is Use.UNKNOWN:
        cell = Cell("?", "level-none")
    elif state.use is Use.OUT:
        cell = Cell("×", "free")
    elif state.use is Use.FREE:
        cell = Cell("!" if state.stale_ids else "·", "free")
    else:
        cell = Cell(figure, level(state.utilization))
    if is_named:
        return cell._replace(text=f"GPU {state.device.name}")
    return cell


@page
def card(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return render(request, "parts/node_card.html", _node_context(request, caller, name))


@page
def detail(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    if not name:
        return redirect("nodes")
    context = _node_context(request, caller, name)
    context["tier"] = live_nodes.all_devices().tier  # for the notice
    if settings.HISTORY_ENABLED:
        context |= jobs.table(node_detail.recent_jobs(context["detail"], caller))
        context["xids"] = node_detail.xids(context["node"])
    return render(request, "node.html", context)


def _node_context(request: HttpRequest, caller: Caller, name: str) -> dict[str, Any]:
    wanted_cluster = params.ClusterParams.read(request.GET).get("cluster")
    detail = node_detail.read(name, wanted_cluster, caller)
    return {
        "detail": detail,
        "node": detail.node,
        "has_stale_label": any(row.state.stale_ids for row in detail.rows),
        "sick_cards": fleet_health.sick_by_node(caller).get(detail.node.key),
    }
