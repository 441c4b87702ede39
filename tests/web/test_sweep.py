"""Requests every route as every role, and fails on any name or figure that the role may not see.

Routes come from the URL resolver, so a new one is covered at once. A new parameter of a path goes in `fillers`.
"""

import re
import time
from datetime import date
from itertools import combinations, product
from typing import NamedTuple

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import Client
from django.urls import get_resolver
from django.urls import path as route
from django.utils.regex_helper import normalize

from gpustats.access.models import Grant, Token
from gpustats.ledger import reviews
from gpustats.ledger.health import checking
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Card, Job, Price, State
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage import totals
from gpustats.ledger.usage.grouping import KEYS
from tests.support import ledger
from tests.support.accounts import set_budget
from tests.support.cluster import Run, publish

pytestmark = pytest.mark.slow


class Seed(NamedTuple):
    raw_id: str
    user: str
    account: str
    partition: str  # no two runs share one, so it also names the run
    node: str
    began_minutes_ago: int
    ended_minutes_ago: int  # 0 while it runs
    utilization: int

    @property
    def names(self):
        return {self.raw_id, self.user, self.account, self.partition, f"qos{self.partition}", f"work{self.user}"}


SEEDS = [
    Seed("7710001", "anaxa", "physics", "amber", "n1", 23, 0, 17),
    Seed("7710002", "borisz", "biology", "beryl", "n2", 37, 0, 29),
    Seed("7710003", "chidiq", "geology", "coral", "n3", 41, 0, 43),
    Seed("7710004", "dagnyx", "biology", "dunite", "n4", 97, 66, 53),  # requeued out of the leader's account
    Seed("7710004", "dagnyx", "zoology", "emery", "n5", 47, 0, 61),
    Seed("7710005", "emekaj", "ecology", "flint", "n6", 103, 74, 71),  # and into it
    Seed("7710005", "emekaj", "biology", "garnet", "n4", 53, 0, 83),
]
RUNS_BY_ROLE = {
    "anonymous": [],
    "metrics": [],
    "user": [seed for seed in SEEDS if seed.user == "anaxa"],
    "leader": [seed for seed in SEEDS if seed.account == "biology"],
    "viewer": SEEDS,
    "admin": SEEDS,
}
ADMINS_NAMES = {"grantee", "grantedaccount", "tokenholder", "otherperson"}
ACCOUNTS = {seed.account for seed in SEEDS}
NODES = sorted({seed.node for seed in SEEDS})
RAW_IDS = sorted({seed.raw_id for seed in SEEDS})
QUERIES = [
    "format=csv",
    "fold=true",
    "search=work&finding=any",
    "from=7d&ordering=account",
    *(f"by={by}&from=7d{suffix}" for by in (*KEYS, "department") for suffix in ("", "&format=csv")),
    *(f"job_id={raw_id}" for raw_id in RAW_IDS),
    *(f"name={node}" for node in NODES),
]
TAKES_NO_QUERY = ("/api/schema", "/healthz", "/signin", "/password", "/admin")
# Five digits or more, so that no percentage or coordinate passes for a seeded figure.
FIGURE = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)\.\d+")
LEAST_DIGITS = 5
PRICE = "977.31"


@pytest.fixture
def site(db):
    now = int(time.time()) // 60 * 60
    runs = []
    for seed in SEEDS:
        start, end = now - 60 * seed.began_minutes_ago, now - 60 * seed.ended_minutes_ago
        runs.append(Run(seed.raw_id, ledger.gpus(seed.node), start, end, seed.utilization))
    ledger.settle(publish(runs), min(run.start for run in runs), now, overwrite=True)
    State.objects.update(horizon=now)
    for seed, run in zip(SEEDS, runs, strict=True):
        names = {"user": seed.user, "account": seed.account, "partition": seed.partition}
        names |= {"qos": f"qos{seed.partition}", "name": f"work{seed.user}"}
        if seed.ended_minutes_ago:
            ledger.record(seed.raw_id, run.start, run.end, seed.node, state="REQUEUED", **names)
        else:
            ledger.record(seed.raw_id, run.start, None, seed.node, seen_at=now, **names)
    checking.catch_up()
    reviews.catch_up()
    Price.objects.create(per_gpu_hour=PRICE, since=date(2020, 1, 1))
    for account in ACCOUNTS:
        set_budget(account, 100_000, "money", date(2020, 1, 1), date(2199, 1, 1))
    Grant.objects.create(user_name="grantee", account="grantedaccount")
    User.objects.create(username="otherperson")
    token_of("tokenholder", "user")


def token_of(name, role):
    token = Token(name=name, role=role)
    secret = token.set_secret()
    token.save()
    return secret


def client_of(role, signed_in):
    if role == "metrics":
        return Client(headers={"Authorization": f"Bearer {token_of('scraper', role)}"}, REMOTE_ADDR="192.0.2.1")
    return signed_in({"anonymous": None, "user": "anaxa"}.get(role, role))


def routes(patterns, before=""):
    """Yields each route's whole regular expression."""
    for entry in patterns:
        regex = before + entry.pattern.regex.pattern.removeprefix("^")
        if hasattr(entry, "url_patterns"):
            yield from routes(entry.url_patterns, regex)
        else:
            yield regex


def fillers(path):
    """Returns the values to try for each parameter of a path."""
    if not path.startswith("admin/"):
        our_ids = list(Job.objects.values_list("id", flat=True))
        month = time.strftime("%Y-%m", time.gmtime())
        return {
            "id": our_ids,
            "our_id": our_ids,
            "slurm_id": RAW_IDS,
            "array_id": RAW_IDS,
            "name": NODES,
            "uuid": list(Card.objects.order_by("rank").values_list("uuid", flat=True)[:2]),
            "account": sorted(ACCOUNTS),
            "month": [month],
        }
    models = admin.site._registry
    object_ids = [1]
    for model in models:
        if path.startswith(f"admin/{model._meta.app_label}/{model._meta.model_name}/"):
            object_ids = list(model.objects.values_list("pk", flat=True)[:2]) or object_ids
    app_labels = sorted({model._meta.app_label for model in models})
    objects = dict.fromkeys(("object_id", "id", "token_id"), object_ids)
    return objects | {"app_label": app_labels, "content_type_id": [1], "url": ["x"]}


def paths(patterns):
    """Yields every path to request, and whether it names one thing."""
    for regex in routes(patterns):
        for template, parameters in normalize(regex):
            values = fillers(template)
            assert template or regex in ("", r"\Z", "$"), f"The sweep cannot make a path of {regex}"
            assert set(parameters) <= set(values), f"The sweep cannot fill in {parameters} of {regex}"
            for filled in product(*(values[name] for name in parameters)):
                yield "/" + template % dict(zip(parameters, filled, strict=True)), bool(parameters)


def replies(client):
    """Yields the URL and the reply of every request."""
    for path, names_one_thing in list(paths(get_resolver().url_patterns)):
        reply = client.get(path, follow=True)
        yield path, reply
        if path.startswith(TAKES_NO_QUERY):
            continue
        if not path.startswith(("/api/", "/status")):  # Status would run its checks, which ask other servers
            yield path, client.get(path, follow=True, headers={"HX-Request": "true"})
        if not names_one_thing:
            for query in QUERIES:
                yield f"{path}?{query}", client.get(f"{path}?{query}")  # where it redirects to is swept too


def sums_of(seeds):
    """Returns the hours and costs of every set of these runs, as any total is that of some set."""
    lines = totals.usage(EVERYTHING, JobFilter(), "partition")
    figures = []
    for seed in seeds:
        amounts = lines[seed.partition].amounts
        seconds = [amounts.gpu, amounts.gpu - amounts.busy, amounts.allocated]
        figures.append([amounts.cost, amounts.wasted_cost, *seconds, *(value / 3600 for value in seconds)])
    sets = (chosen for count in range(1, len(figures) + 1) for chosen in combinations(figures, count))
    return {sum(column) for chosen in sets for column in zip(*chosen, strict=True)}


def figures_in(text, secret, allowed):
    """Returns the numbers in a text that are a secret figure, rounded, and not an allowed one."""
    shown = set()
    for written in set(FIGURE.findall(text)):
        plain = written.replace(",", "")
        if len(plain.replace(".", "").strip("0")) < LEAST_DIGITS:
            continue
        precision = 0.51 * 10 ** -min(len(plain.partition(".")[2]), 6)
        is_secret = any(abs(float(plain) - figure) < precision for figure in secret)
        if is_secret and not any(abs(float(plain) - figure) < precision for figure in allowed):
            shown.add(written)
    return shown


def names_in(text, names):
    return set(re.findall(r"[a-z0-9]+", text.lower())) & names


def names_of(seeds):
    return {name for seed in seeds for name in seed.names}


def whole_text(reply):
    return f"{reply.getvalue().decode()} {reply.headers} {getattr(reply, 'redirect_chain', '')}"


@pytest.mark.parametrize("role", RUNS_BY_ROLE)
def test_no_route_shows_a_role_what_it_may_not_see(site, signed_in, role):
    visible = RUNS_BY_ROLE[role]
    allowed_names = names_of(visible) | (ADMINS_NAMES if role == "admin" else set())
    secret_names = (names_of(SEEDS) | ADMINS_NAMES) - allowed_names
    every_figure, allowed_figures = sums_of(SEEDS), sums_of(visible)

    leaks = {}
    seen_names = set()
    seen_figures = set()
    for url, reply in replies(client_of(role, signed_in)):
        assert reply.status_code < 500, url
        text = whole_text(reply)
        leaked = names_in(text, secret_names) - names_in(url, secret_names)  # an error repeats what was asked
        if role == "metrics" and url.startswith("/metrics"):
            leaked -= ACCOUNTS  # it is there to count each account's time
        else:
            leaked |= figures_in(text, every_figure, allowed_figures) - {PRICE}  # which some hour of runs also costs
        if leaked:
            leaks[url] = leaked
        seen_names |= names_in(text, allowed_names)
        seen_figures |= figures_in(text, allowed_figures, allowed=())
    assert leaks == {}
    # The sweep would have seen a leak, since it saw what is allowed.
    assert seen_names == allowed_names
    assert len(seen_figures) >= 2 * len(visible)


def test_the_open_routes_name_nobody(site):
    """The original's routes give job ids and figures to a caller on the same machine."""
    secret_names = (names_of(SEEDS) | ADMINS_NAMES) - set(RAW_IDS)
    seen_ids = set()
    for url, reply in replies(Client(REMOTE_ADDR="127.0.0.1")):
        text = whole_text(reply)
        assert not names_in(text, secret_names) - names_in(url, secret_names), url
        seen_ids |= names_in(text, set(RAW_IDS)) - names_in(url, set(RAW_IDS))
    assert seen_ids == set(RAW_IDS)


def test_a_route_that_cannot_be_filled_in_fails_the_sweep(db):
    with pytest.raises(AssertionError, match="cannot fill in"):
        list(paths([route("racks/<int:rack>", print)]))
