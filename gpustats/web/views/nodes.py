import re
import time
from collections import defaultdict
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.window import NodeKey
from gpustats.ledger import capacity, job_search
from gpustats.ledger.models import Node, XidEvent
from gpustats.lib import times
from gpustats.reports import live_jobs, params
from gpustats.reports.errors import Problem
from gpustats.telemetry.live import DeviceNow
from gpustats.web.pages import page
from gpustats.web.templatetags.figures import level
from gpustats.web.views import jobs

RECENT_JOBS = 20


def _nodes() -> tuple[str, dict[NodeKey, list[DeviceNow]]]:
    """Every node, in name order; one that has gone silent has no devices."""
    tier, devices = live_jobs.all_devices()
    nodes: dict[NodeKey, list[DeviceNow]] = defaultdict(list)
    for node, is_replaced in capacity.nodes(**live_jobs.in_scope("cluster")) if settings.HISTORY_ENABLED else ():
        if not is_replaced and node.last_seen > time.time() - capacity.RETIRED_AFTER:
            nodes[node.cluster, node.name] = []
    for one in devices:
        nodes[one.device[:2]].append(one)
    order = sorted(nodes, key=lambda key: (key[0], re.sub(r"\d+", lambda digits: digits[0].zfill(12), key[1])))
    return tier, {key: nodes[key] for key in order}


def cards_in_use(label: str | None) -> dict[str, int] | None:
    devices = [one for one in live_jobs.all_devices()[1] if label in (None, one.device.cluster)]
    used = {one.device.card for one in devices if one.job_ids or (one.utilization or 0) >= 1}
    return {"used": len(used), "online": len({one.device.card for one in devices})} if devices else None


@page
def grid(request: HttpRequest, caller: Caller) -> HttpResponse:
    tier, nodes = _nodes()
    words = params.FilterParams.read(request.GET).get("search", "").lower().split()
    clusters = defaultdict(list)
    for (cluster, name), devices in nodes.items():
        model = devices[0].device.model if devices else ""
        if all(word in f"{cluster} {name} {model}".lower() for word in words):
            clusters[cluster].append({"name": name, "model": model, "cells": [_cell(one) for one in devices]})
    return render(request, "nodes.html", {"tier": tier, "clusters": dict(clusters), "gpus": cards_in_use(None)})


def _cell(now: DeviceNow) -> tuple[str, str]:
    """Its text and its colour's class."""
    if now.utilization is None:
        return "?", level(None)
    return (f"{now.utilization:.0f}", level(now.utilization)) if now.job_ids or now.utilization >= 1 else ("·", "free")


@page
def card(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return render(request, "parts/node_card.html", _node(request, caller, name))


@page
def detail(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    context = _node(request, caller, name)
    if settings.HISTORY_ENABLED:
        own = job_search.JobFilter(node=name, start=time.time() - 30 * times.DAY).apply(visible_jobs(caller))
        own = own.filter(label__in={"", context["cluster"]})
        context |= jobs.table(list(job_search.ordered(own, "-start")[:RECENT_JOBS]))
        context["xids"] = XidEvent.objects.filter(cluster=context["cluster"], node=name).order_by("-time")[:10]
    return render(request, "node.html", context)


def _node(request: HttpRequest, caller: Caller, name: str) -> dict[str, Any]:
    tier, nodes = _nodes()
    wanted = params.ClusterParams.read(request.GET).get("cluster")
    # PostgreSQL refuses NUL in text.
    stored = {} if "\0" in name else {node.cluster: node for node in Node.objects.filter(name=name)}
    clusters = sorted({cluster for cluster, node in nodes if node == name} | set(stored))
    cluster = wanted if wanted in clusters else next(iter(clusters), None)
    if cluster is None:
        raise Problem(404, "No GPU has been seen on a node of that name.")
    devices = nodes.get((cluster, name), [])
    ids = {job_id for one in devices for job_id in one.job_ids}
    running = visible_jobs(caller).filter(raw_id__in=ids, label=cluster, end__gt=time.time() - times.DAY)
    known = {job.raw_id: job for job in running.order_by("start")} if settings.HISTORY_ENABLED else {}
    rows = [
        (one, [{"id": job_id if caller.sees_everything else "", "job": known.get(job_id)} for job_id in one.job_ids])
        for one in devices
    ]
    return {"name": name, "cluster": cluster, "tier": tier, "devices": rows, "node": stored.get(cluster)}
