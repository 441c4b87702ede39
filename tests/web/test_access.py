"""Who sees what, over every route that the resolver knows."""

import re
import time

import pytest
from django.urls import get_resolver

OWNERS = {"ana": ("7710001", "physics"), "boris": ("7710002", "biology"), "chidi": ("7710003", "geology")}
SEES = {"admin": set(OWNERS), "viewer": set(OWNERS), "ana": {"ana"}, "leader": {"boris"}, "newcomer": set()}
OPEN = {"/api/schema", "/healthz", "/signin", "/signout"}
# These take another proof than a session: Slurm's token, the provider's reply or a signed link.
WITH_OWN_PROOF = ("/api/v1/login", "/signin/oidc", "/mail/unsubscribe")
FOR_VIEWERS = ("/api/v1/capacity", "/api/v1/planning", "/api/v1/gpus", "/health", "/gpus/", "/planning", "/billing-log")
FOR_ADMINS = re.compile(r"/admin/|/status|/mail/preview|/statements/(adjust|refund|.*/close|.*/mail)")
MAY_NOT_EXIST = re.compile(r".*/(log|log-files|array)$|/api/v1/arrays/|(/api/v1)?/gpus/|/accounts/|.*/close|.*/mail$")
FILLERS = {"name": "n1", "uuid": "GPU-1", "month": time.strftime("%Y-%m", time.gmtime()), "account": "nobodys"}
QUERIES = {
    "/jobs": ["", "?search=work", "?search=771", "?node=n1"],
    "/usage": [f"?by={by}" for by in ("user", "account", "job")],
    "/api/v1/jobs": ["", "?format=csv", "?format=csv&search=work"],
    "/api/v1/usage": [f"?by={by}&format=csv" for by in ("user", "account", "job")],
    "/api/gpu/node": ["?name=n1"],
}


def routes(patterns=None, before="/"):
    for one in get_resolver().url_patterns if patterns is None else patterns:
        if hasattr(one, "url_patterns"):
            yield from routes(one.url_patterns, before + str(one.pattern))
        else:
            yield before + str(one.pattern)


def urls(jobs):
    """Each with the user whose job it names, if any."""
    for route in routes():
        if route.startswith("/admin/"):
            yield re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]+>", "1", route).replace("^", "").replace("$", ""), None
        elif re.search(r"<int:|slurm_id>", route):
            for user, our_id in jobs.items():
                yield re.sub(r"<int:\w+>", str(our_id), route).replace("<str:slurm_id>", OWNERS[user][0]), user
        else:
            path = re.sub(r"<\w+:(\w+)>", lambda parameter: FILLERS[parameter[1]], route)
            yield from ((path + query, None) for query in QUERIES.get(path, [""]))


def text(reply):
    return reply.getvalue().decode()


def test_every_route_turns_away_a_stranger(signed_in, jobs):
    client = signed_in(None)
    for url in {url for url, _ in urls(jobs)} - OPEN:
        reply = client.get(url, follow=True)
        refusals = (400, 401, 404, 405) if url.startswith(WITH_OWN_PROOF) else (401, 405)
        assert reply.status_code in refusals or reply.request["PATH_INFO"] == "/signin", url
        assert "work-of" not in text(reply), url


@pytest.mark.parametrize("name", SEES)
@pytest.mark.slow
def test_every_route_shows_a_role_its_own_jobs_only(signed_in, jobs, name):
    client = signed_in(name)
    for url, owner in urls(jobs):
        reply = client.get(url, follow=True)
        body, status = text(reply), reply.status_code
        assert status < 500, url
        if FOR_ADMINS.match(url):
            assert name == "admin" or status in (403, 405) or url == "/admin/logout/", url
        elif url.startswith(FOR_VIEWERS) and url not in OPEN:
            assert (status == 403) == (name not in ("admin", "viewer")), url
        elif MAY_NOT_EXIST.match(url) or url.startswith(WITH_OWN_PROOF):
            assert owner is None or owner in SEES[name] or status == 404, url
        elif "/statements" in url:
            assert status == 200 or (status == 403 and name in ("ana", "newcomer")), url
        elif owner and status != 405:
            assert status == (200 if owner in SEES[name] else 404), url
        elif url not in OPEN and not url.startswith(("/api/gpu", "/metrics")):
            assert status in (200, 405), url
        # The original's routes list job ids to anyone who may call them, and an error repeats the id asked for.
        for other in set(OWNERS) - SEES[name]:
            raw_id, account = OWNERS[other]
            assert not re.search(rf"\b({other}|{account})\b", body), (url, other)
            assert raw_id not in body or raw_id in url or url.startswith("/api/gpu"), (url, other)


@pytest.mark.parametrize("name", SEES)
@pytest.mark.parametrize(
    "url", ["/jobs", "/jobs?search=work", "/usage?by=job", "/nodes/n1", "/node-cards/n1", "/api/v1/jobs?format=csv"]
)
def test_a_role_finds_every_job_that_it_may_see(signed_in, jobs, name, url):
    body = text(signed_in(name).get(url))
    assert {user for user, (raw_id, _) in OWNERS.items() if raw_id in body} == SEES[name]


def test_a_researcher_lands_on_their_home_page_and_a_viewer_on_the_overview(signed_in):
    assert signed_in("ana").get("/").url == "/home"
    assert "Where GPU time went" in text(signed_in("viewer").get("/"))


@pytest.mark.slow
def test_every_page_forbids_inline_script_and_has_none(signed_in, jobs):
    client = signed_in("admin")
    for url, _ in urls(jobs):
        reply = client.get(url, follow=True)
        policy = reply["Content-Security-Policy"]
        assert "default-src 'self'" in policy and "unsafe" not in policy, url
        assert not re.search(r"<script(?![^>]* src=)|<[^>]* on[a-z]+=", text(reply)), url


def test_a_refresh_after_the_session_ended_reloads_the_page(signed_in):
    reply = signed_in(None).get("/jobs", headers={"HX-Request": "true"})
    assert (reply["HX-Refresh"], reply.content) == ("true", b"")
