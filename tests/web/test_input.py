"""What people type into filters and addresses."""

import csv
import html
import re

import pytest
from drf_spectacular.generators import SchemaGenerator

from gpustats.access.models import Grant
from gpustats.ledger.models import Finding, Job
from tests.support import ledger

HOUR = 3600
MARCH_2 = 1_772_409_600  # 2026-03-02T00:00:00Z


@pytest.fixture
def admin(signed_in):
    return signed_in("admin")


def users(client, query):
    return sorted(job["userName"] for job in client.get(f"/api/v1/jobs?{query}").json()["results"])


def usage_keys(client, query):
    return sorted(row["key"] for row in client.get(f"/api/v1/usage?{query}").json()["results"])


def listed(page):
    return [int(our_id) for our_id in re.findall(r'data-job="(\d+)"', page)]


def csv_link(page):
    return html.unescape(re.search(r'href="([^"]*)" download', page)[1])


def total(page):
    return float(re.search(r'id="total">([\d.]+)', page)[1])


def offered(page, name):
    options = re.search(f'<datalist id="known-{name}">(.*?)</datalist>', page)[1]
    return re.findall(r'value="([^"]*)"', options)


@pytest.mark.both_databases
@pytest.mark.parametrize(
    "query",
    [
        "account=physics&account=biology",
        "user=ana&user=boris&user=",
        "job_id=7710001&job_id=7710002",
        "account=PHYSICS&account=Biology&partition=GPU&partition=other",
        "user=Ana&user=boris&node=n1&node=n2&state=failed&state=running&cluster=hpc&cluster=x&model=A100&model=T4",
    ],
)
def test_a_repeated_filter_gives_each_value(admin, jobs, query):
    assert users(admin, query) == usage_keys(admin, f"by=user&{query}") == ["ana", "boris"]
    page = admin.get(f"/jobs?{query}").text
    assert sorted(listed(page)) == sorted([jobs["ana"], jobs["boris"]])
    assert len(admin.get(csv_link(page)).getvalue().splitlines()) == 3


@pytest.mark.both_databases
def test_an_exact_name_stays_exact_and_another_case_widens_no_access(admin, signed_in):
    for raw_id, user in enumerate(["ana", "Ana", "jörg"], 1):
        ledger.record(str(raw_id), MARCH_2, MARCH_2 + HOUR, user=user)
    assert users(admin, "user=Ana") == usage_keys(admin, "by=user&user=Ana") == ["Ana"]
    assert users(admin, "user=ANA") == ["Ana", "ana"]
    assert users(admin, "user=JÖRG") == ["jörg"]
    assert users(signed_in("ana"), "user=Ana") == users(signed_in("ana"), "account=PHYSICS") == ["ana"]


def test_usage_finds_an_account_that_only_an_earlier_run_had(admin):
    ledger.record("4", MARCH_2, MARCH_2 + HOUR, state="REQUEUED", account="first")
    ledger.record("4", MARCH_2 + 2 * HOUR, MARCH_2 + 3 * HOUR, submit=MARCH_2 + HOUR, account="second")
    assert usage_keys(admin, "account=FIRST") == ["first"]


def test_too_many_values_are_refused(admin):
    reply = admin.get("/api/v1/jobs", {"user": [f"u{number}" for number in range(101)]})
    assert (reply.status_code, reply.json()["message"]) == (400, "user: It can be given at most 100 times.")


@pytest.mark.parametrize("route", ["/api/v1/jobs", "/api/v1/usage", "/api/v1/capacity", "/api/gpu"])
def test_from_on_the_day_after_to_is_refused(admin, route):
    reply = admin.get(f"{route}?from=2026-03-02&to=2026-03-01")
    assert (reply.status_code, reply.json()["message"]) == (400, "from: It is later than `to`.")
    assert admin.get(f"{route}?from=2026-03-02&to=2026-03-02").status_code != 400


def test_blank_is_empty(admin, jobs):
    assert len(users(admin, "search=+&from=+&job_id=%09&account=+&limit=+")) == 3


@pytest.mark.parametrize(
    ("query", "name"),
    [("from=yesterday", "from"), ("job_id=1&job_id=abc", "job_id"), ("finding=x", "finding"), ("page=0", "page")],
)
def test_a_mistake_is_named_and_the_controls_stay(admin, jobs, query, name):
    reply = admin.get(f"/jobs?user=ana&running=yes&{query}")
    assert reply.status_code == 400
    assert re.findall(r'id="error-(\w+)"', reply.text) == [name]
    assert 'name="user" value="ana"' in reply.text and 'value="true" selected' in reply.text
    assert listed(reply.text) == [] and "Download CSV" not in reply.text


def test_an_unknown_parameter_is_named(admin, jobs):
    warning = "The parameter 'acount' is unknown, and was ignored. Did you mean 'account'?"
    for route in ("/api/v1/jobs", "/api/v1/usage"):
        assert admin.get(f"{route}?acount=a").json()["warnings"] == [warning]
        assert "warnings" not in admin.get(f"{route}?account=a").json()
        warned = admin.get(f"{route}?acount=a&format=csv")
        assert warned["X-Gpustats-Warnings"] == warning
        assert warned.getvalue() == admin.get(f"{route}?format=csv").getvalue()
    assert html.escape(warning) in admin.get("/jobs?acount=a").text
    assert "was ignored" not in admin.get("/jobs?job=1&page=1&ordering=start").text


def test_every_kind_of_reply_warns_as_the_schema_says(admin, jobs):
    for route in ("/api/gpu", "/api/gpu/report", "/api/v1/running", f"/api/v1/jobs/{jobs['ana']}"):
        assert "'x'" in admin.get(f"{route}?x=1").json()["warnings"][0]
        assert "warnings" not in admin.get(route).json()
    assert "only the last" in admin.get("/api/v1/jobs?from=1d&from=2d").json()["warnings"][0]
    assert r"'\u65e5\nx'" in admin.get("/api/v1/jobs?format=csv&日%0Ax=1")["X-Gpustats-Warnings"]
    for path in SchemaGenerator().get_schema(public=True)["paths"].values():
        for operation in path.values():
            assert "warnings" in operation["responses"]["200"]["content"]["application/json"]["schema"]["properties"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("/admin", "/admin/"),
        ("/admin/auth/user", "/admin/auth/user/"),
        ("/jobs/?user=ana&user=b%26", "/jobs?user=ana&user=b%26"),
        ("/job/7710001/", "/job/7710001"),
        ("/usage/", "/usage"),
    ],
)
def test_a_page_is_found_with_or_without_a_slash(admin, jobs, typed, meant):
    assert admin.get(typed).url == meant
    assert admin.get(typed, follow=True).status_code == 200


@pytest.mark.parametrize("path", ["/api/gpu/", "/api/v1/jobs/", "/healthz/", "/nothing/", "/admin/x", "/admin/x/"])
def test_the_api_takes_no_slash_and_no_page_is_invented(admin, path):
    assert admin.get(path).status_code == 404


@pytest.mark.both_databases
def test_filters_offer_only_what_the_caller_may_see(admin, signed_in, jobs):
    assert offered(admin.get("/jobs").text, "account") == ["biology", "geology", "physics"]
    leader = signed_in("leader")
    page = leader.get("/jobs").text
    names = {name: offered(page, name) for name in ("user", "account", "partition", "node")}
    assert names == {"user": ["boris"], "account": ["biology"], "partition": ["gpu"], "node": ["n1"]}
    Grant.objects.all().delete()
    assert "boris" not in leader.get("/jobs").text


def test_a_download_is_for_a_spreadsheet_and_the_api_is_as_it_was(admin, settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    ledger.record("1", MARCH_2, MARCH_2 + HOUR, name="résumé", account="é/x")
    query = "from=2026-03-01T18:30:00Z&to=2026-03-31&account=é/x&account=-"
    page = admin.get(f"/jobs?{query}").text
    download = admin.get(csv_link(page))
    plain = admin.get(f"/api/v1/jobs?{query}&format=csv")
    plain_bytes = plain.getvalue()
    assert download.getvalue() == b"\xef\xbb\xbf" + plain_bytes
    assert plain_bytes.startswith(b"id,") and "résumé" in plain_bytes.decode()
    assert plain["Content-Disposition"] == 'attachment; filename="jobs.csv"'
    assert download["Content-Disposition"].endswith("''jobs_2026-03-02_to_2026-03-31_account-%C3%A9-x%2Bnone.csv")
    assert "2026-03-02" in re.search(r'id="range">(.*?)</span>', page, re.DOTALL)[1]


@pytest.mark.both_databases
def test_a_list_of_findings_is_sorted_by_what_they_recover_and_totals_every_page(admin, jobs, monkeypatch):
    monkeypatch.setattr("gpustats.web.views.jobs.JOBS_PER_PAGE", 2)
    Finding.objects.all().delete()
    for user, code, hours in [
        ("ana", "stalls", 1),
        ("ana", "idle-end", 8),
        ("boris", "stalls", 4),
        ("chidi", "stalls", 2),
    ]:
        Finding.objects.create(job_id=jobs[user], code=code, gpu_seconds=hours * HOUR)

    page = admin.get("/jobs?finding=stalls").text
    assert (listed(page), total(page)) == ([jobs["boris"], jobs["chidi"]], 7)
    assert re.findall(r'recoverable"><b>([\d.]+)', page) == ["4.00", "2.00"]
    rows = csv.DictReader(admin.get(csv_link(page)).getvalue().decode("utf-8-sig").splitlines())
    assert [row["userName"] for row in rows] == ["boris", "chidi", "ana"]

    for query in ("finding=any", "finding=stalls&finding=idle-end"):
        page = admin.get(f"/jobs?{query}").text
        assert (listed(page), total(page)) == ([jobs["ana"], jobs["boris"]], 15)


def test_any_other_list_totals_its_waste(admin, jobs):
    page = admin.get("/jobs").text
    wasted = sum(job["totals"]["wastedGpuHours"] for job in admin.get("/api/v1/jobs").json()["results"])
    assert total(page) == round(wasted, 2) > 0 and "Recoverable" not in page
    assert total(admin.get("/jobs?user=ana").text) == round(wasted / 3, 2)
    Job.objects.update(gpu_seconds=0, busy_seconds=0)
    assert 'id="total">–' in admin.get("/jobs").text
