"""The pages of nodes: the grid, the card that opens over a tile, and one node."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller, visible_jobs
from gpustats.ledger import job_search
from gpustats.ledger.models import XidEvent
from gpustats.lib import times
from gpustats.reports import live_nodes, params
from gpustats.telemetry.live import DeviceNow
from gpustats.web.pages import page
from gpustats.web.templatetags.figures import level
from gpustats.web.views import jobs

RECENT_JOBS = 20
RECENT_JOB_DAYS = 30
RECENT_XIDS = 10


class Cell(NamedTuple):
    text: str
    colour_class: str


@page
def grid(request: HttpRequest, caller: Caller) -> HttpResponse:
    tier, nodes = live_nodes.all_nodes()
    words = params.FilterParams.read(request.GET).get("search", "").lower().split()
    clusters = defaultdict(list)
    for (cluster, name), devices in nodes.items():
        model = devices[0].device.model if devices else ""
        searched = f"{cluster} {name} {model}".lower()
        if all(word in searched for word in words):
            cells = [_cell(now) for now in devices]
            clusters[cluster].append({"name": name, "model": model, "cells": cells})
    context = {"tier": tier, "clusters": dict(clusters), "gpus": live_nodes.cards_in_use(None)}
    return render(request, "nodes.html", context)


def _cell(now: DeviceNow) -> Cell:
    if now.utilization is None:
        return Cell("?", level(None))
    if not live_nodes.is_in_use(now):
        return Cell("·", "free")
    return Cell(f"{now.utilization:.0f}", level(now.utilization))


@page
def card(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return render(request, "parts/node_card.html", _node_context(request, caller, name))


@page
def detail(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    context = _node_context(request, caller, name)
    if settings.HISTORY_ENABLED:
        cluster = context["cluster"]
        recent = job_search.JobFilter(node=name, start=time.time() - RECENT_JOB_DAYS * times.DAY)
        on_node = recent.apply(visible_jobs(caller)).filter(label__in={"", cluster})
        newest = job_search.ordered(on_node, "-start")[:RECENT_JOBS]
        context |= jobs.table(list(newest))
        context["xids"] = XidEvent.objects.filter(cluster=cluster, node=name).order_by("-time")[:RECENT_XIDS]
    return render(request, "node.html", context)


def _node_context(request: HttpRequest, caller: Caller, name: str) -> dict[str, Any]:
    wanted_cluster = params.ClusterParams.read(request.GET).get("cluster")
    node = live_nodes.node_now(name, wanted_cluster, caller)
    rows = []
    for now in node.devices:
        jobs_on_device = []
        for raw_id in now.job_ids:
            shown_id = raw_id if caller.sees_everything else ""
            jobs_on_device.append({"id": shown_id, "job": node.jobs.get(raw_id)})
        rows.append((now, jobs_on_device))
    return {"name": name, "cluster": node.cluster, "tier": node.tier, "devices": rows, "node": node.stored}
