"""The Health page, and one card's."""

import time
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.accounting.health.reasons import State
from gpustats.ledger.consistency import one_state
from gpustats.ledger.health import judging
from gpustats.ledger.models import Card
from gpustats.reports import card_detail, cards, fleet_health, hurt_jobs, params
from gpustats.reports.cards import CardShape
from gpustats.reports.errors import Problem
from gpustats.web import inputs
from gpustats.web.pages import history_page

CARDS_PER_PAGE = 100
LONGEST_NOTE_CHARACTERS = 300
EVERY_STATE = "all"
STATE_MEANINGS = {
    State.FAULTY: "take them out of use",
    State.SUSPECT: "look at them",
    State.UNKNOWN: "silent or frozen",
    State.OK: "in what could be checked",
}


class HealthParams(params.Params):
    search = params.Text("Words to find in the card's node, cluster, model or UUID")
    node = params.Text("A node")
    cluster = params.Text("A cluster label")
    state = serializers.ChoiceField([*(state.value for state in State), EVERY_STATE], required=False)


class RepairForm(forms.Form):
    note = forms.CharField(required=False, max_length=LONGEST_NOTE_CHARACTERS, label="What was done")
    shown = forms.CharField(widget=forms.HiddenInput)  # the reasons that the admin saw


@history_page
def health(request: HttpRequest, caller: Caller) -> HttpResponse:
    typed_in = inputs.read(request, HealthParams, also_known=("page",))
    asked = typed_in.asked
    chosen = cards.matching(caller, {**asked, "state": None})
    for word in asked.get("search", "").split():
        in_place = Q(node__icontains=word) | Q(cluster__icontains=word)
        chosen = chosen.filter(in_place | Q(model__icontains=word) | Q(uuid__icontains=word))

    with one_state():
        listed = fleet_health.worst_first(_in_state(chosen, asked.get("state")))
        page = Paginator(listed, CARDS_PER_PAGE).get_page(request.GET.get("page"))
        shapes = cards.card_shapes(list(page))
        recovered = [] if "state" in asked else fleet_health.recovered(chosen, time.time())
        hurt = fleet_health.hurt_job_counts([card.uuid for card in page] + [each.card.uuid for each in recovered])
        counts = cards.count_by_state(chosen)
        context = {
            "inputs": typed_in,
            "asked": asked,
            "has_cards": cards.visible_cards(caller).exists(),
            "has_clusters": len(set(Card.objects.values_list("cluster").distinct()[:2])) > 1,
            "total": sum(counts.values()),
            "states": [(state.value, counts[state], meaning) for state, meaning in STATE_MEANINGS.items()],
            "page": page,
            "rows": [(card, hurt.get(card["uuid"], 0)) for card in shapes],
            "recovered": [(*each, hurt.get(each.card.uuid, 0)) for each in recovered],
            "recent_days": fleet_health.RECENT_DAYS,
            "unchecked": fleet_health.unchecked(chosen),
            "counters_error": fleet_health.counters_error(),
        }
    return render(request, "health.html", context, status=typed_in.status)


def _in_state(chosen: QuerySet[Card], state: str | None) -> QuerySet[Card]:
    if state is None:
        return fleet_health.needing_attention(chosen)
    return chosen if state == EVERY_STATE else chosen.filter(state=state, is_removed=False)


@history_page
def card_page(request: HttpRequest, caller: Caller, uuid: str) -> HttpResponse:
    """Shows a card, and marks it repaired when its form is posted back."""
    card = card_detail.detail(cards.visible_card(caller, uuid))
    form = RepairForm(request.POST if request.method == "POST" else None)
    if form.is_bound and not caller.is_admin:
        raise Problem(403, "Only admins may mark a card repaired.")
    if form.is_valid():
        _mark_repaired(request, caller, card, form.cleaned_data)
        return redirect("card", uuid)
    context = {
        "card": card,
        "form": form,
        "shown": _reasons_in_brief(card),
        "totals": hurt_jobs.totals(card["jobs"]),
        "refund_ids": ",".join(str(job["id"]) for job in card["jobs"] if job["cost"]),
        "has_more_jobs": len(card["jobs"]) == hurt_jobs.MOST_JOBS,
    }
    return render(request, "card.html", context, status=400 if form.errors else 200)


def _mark_repaired(request: HttpRequest, caller: Caller, card: CardShape, posted: dict[str, Any]) -> None:
    if not card["reasons"]:
        messages.info(request, "The card has no reason left to clear, so nothing was changed.")
    elif posted["shown"] != _reasons_in_brief(card):
        messages.error(request, "The card's reasons have changed, so nothing was marked. Read them, and try again.")
    else:
        judging.mark_repaired(card["uuid"], caller.name, posted["note"])
        messages.success(request, "Marked repaired. If you drained its node, resume that with scontrol.")


def _reasons_in_brief(card: CardShape) -> str:
    return " ".join(f"{reason['code']}@{reason['since']}" for reason in card["reasons"])
