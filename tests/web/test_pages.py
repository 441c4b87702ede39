import html
import json
import re
import time
from datetime import date

import pytest
from django.core.cache import cache
from django.db import connection
from django.db.models import TextField
from django.db.models.functions import Cast
from django.test.utils import CaptureQueriesContext

from gpustats.ledger.models import Hold, Job, Measurement, Price
from tests.support import ledger
from tests.support.services import free_port

LISTS = [
    "/", "/home", "/jobs", "/jobs?search=work", "/jobs?fold=true", "/nodes", "/nodes/n1", "/usage", "/usage?by=user",
    "/usage?by=job", "/waits", "/accounts", "/statements", "/prices", "/api/v1/jobs", "/api/v1/running",
    "/api/v1/usage?by=user", "/api/v1/usage?by=job&limit=100", "/api/v1/waits", "/api/v1/budgets",
]  # fmt: skip
HOSTILE = "\"'><img src=x onerror=alert(1)>{{7*7}}"


def links(page):
    found = re.findall(r'(?:href|hx-get)="(/(?!static|admin)[^"]*)"', page)
    return {html.unescape(url) for url in found}


def charts(page):
    return [json.loads(html.unescape(text)) for text in re.findall(r'data-chart="([^"]*)"', page)]


def crawl(client, *urls):
    """The pages, and those that they link to."""
    pages = {url: client.get(url, follow=True) for url in urls}
    pages |= {url: client.get(url, follow=True) for page in list(pages.values()) for url in links(page.text)}
    assert {url: page.status_code for url, page in pages.items() if page.status_code != 200} == {}
    return {url: page.text for url, page in pages.items() if not page.streaming and "html" in page["Content-Type"]}


@pytest.mark.parametrize("host", [HOSTILE, "a/b?c#d%", "two\nlines", "n1/card"])
@pytest.mark.slow
def test_names_and_labels_stay_text(signed_in, add_job, host):
    names = dict.fromkeys(("name", "user", "account", "partition", "cluster"), HOSTILE)
    our_id = add_job("5", ledger.gpus(host, cluster=HOSTILE, model=HOSTILE), nodes="", **names)
    pages = crawl(signed_in("admin"), "/", "/jobs", f"/jobs/{our_id}", "/nodes", "/usage?by=model", "/usage?by=job")
    assert html.escape(HOSTILE) in pages[f"/jobs/{our_id}"]
    assert [url for url, page in pages.items() if "<img src=x" in page] == []
    assert any("More about" in page for page in pages.values())


@pytest.mark.parametrize("url", ["/", "/jobs", "/nodes", "/usage"])
@pytest.mark.slow
def test_whatever_is_typed_in_a_url_is_an_answer_or_a_clear_error(signed_in, jobs, url):
    client = signed_in("admin")
    for name in ("search", "user", "cluster", "from", "to", "range", "by", "ordering", "page", "job"):
        for value in (HOSTILE, "\0", "-1", "9" * 30, "0001-01-01", "1970-01-02", "2199-12-31"):
            reply = client.get(url, {name: value})
            assert reply.status_code == 200 or (reply.status_code == 400 and "mistake" in reply.text), (name, value)
            assert "<img src=x" not in reply.text


def copy_job(our_id, numbers):
    for model, column in ((Job, "id"), (Measurement, "job_id"), (Hold, "job_id")):
        row = model.objects.filter(**{column: our_id}).values().first()
        model.objects.bulk_create(model(**row | {"id": n, column: n}) for n in numbers)
    Job.objects.filter(id__gte=numbers[0]).update(
        **dict.fromkeys(("raw_id", "display_id", "user"), Cast("id", TextField()))
    )


@pytest.mark.slow
def test_lists_make_as_many_queries_for_ten_jobs_as_for_ten_thousand(signed_in, jobs):
    clients = {name: signed_in(name) for name in ("admin", "leader")}

    def count(name, url):
        cache.clear()
        with CaptureQueriesContext(connection) as queries:
            assert clients[name].get(url, follow=True).status_code == 200
        return len(queries)

    copy_job(jobs["boris"], range(100, 107))
    few = {(name, url): count(name, url) for name in clients for url in LISTS}
    copy_job(jobs["boris"], range(107, 10_097))
    assert "of 10,000 jobs" in clients["admin"].get("/jobs").text
    more = {key: count(*key) - few[key] for key in few}
    # Usage by job reads a few thousand jobs at a time, to keep its memory flat.
    assert {key: added for key, added in more.items() if added > 5 * ("by=job" in key[1])} == {}
    assert max(few.values()) <= 80


@pytest.mark.parametrize("name", ["admin", "ana"])
def test_an_empty_database_says_what_to_do(signed_in, name):
    urls = ("/", "/jobs", "/nodes", "/usage") if name == "admin" else ("/jobs", "/nodes", "/usage")
    pages = crawl(signed_in(name), "/home", *urls)
    assert all('class="empty"' in pages[url] or "card empty" in pages[url] for url in urls)
    assert "0.0%" not in pages[urls[0]] + pages["/home"]


def test_with_no_account_the_sign_in_page_says_how_to_make_one(signed_in):
    assert "gpustats createsuperuser" in signed_in(None).get("/signin").text


def test_with_prometheus_down_pages_show_what_is_stored(signed_in, jobs, settings):
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    job = f"/jobs/{jobs['ana']}"
    pages = crawl(signed_in("admin"), "/", "/nodes", job)
    assert "as they were last captured" in pages["/nodes"]
    assert "Prometheus did not answer" in pages[f"{job}/hosts"]
    assert set(charts(pages[job])[0]["series"][0]["values"]) - {None} == {20}


def test_with_no_prometheus_a_job_has_no_host_panel(signed_in, jobs):
    assert signed_in("ana").get(f"/jobs/{jobs['ana']}/hosts").text.strip() == ""


def test_with_history_off_only_nodes_are_offered(signed_in, jobs, settings):
    settings.HISTORY_ENABLED, client = False, signed_in("admin")
    assert client.get("/").url == "/nodes"
    assert "Recent jobs" not in crawl(client, "/nodes", "/nodes/n1", "/status")["/nodes/n1"]
    for url in ("/jobs", f"/jobs/{jobs['ana']}", "/job/7710001", "/usage"):
        reply = client.get(url)
        assert reply.status_code == 404 and "NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN" in reply.text


def test_a_slurm_id_leads_to_its_job_or_to_a_choice_of_clusters(signed_in, add_job):
    client = signed_in("admin")
    north = add_job("9", ledger.gpus("n1", cluster="north"), cluster="north", display_id="8_1")
    assert client.get("/job/9").url == client.get("/job/8_1").url == f"/jobs/{north}"
    add_job("9", ledger.gpus("s1", cluster="south"), cluster="south")
    assert "Several clusters" in client.get("/job/9").text
    assert client.get("/job/9?cluster=north").url == f"/jobs/{north}"
    assert (client.get("/job/10").status_code, client.get("/job/ten").status_code) == (404, 400)


def test_tflops_are_an_estimate_and_absent_for_an_unknown_model(signed_in, add_job):
    known, unknown = add_job("1", ledger.gpus("a", 2)), add_job("2", ledger.gpus("b", model="Prototype"))
    page = signed_in("admin").get(f"/jobs/{known}").text
    assert "≈ 49.9<" in page and "dense FP16" in page  # two A100s of 312 TFLOPS at 8%
    assert "TFLOPS" not in signed_in("admin").get(f"/jobs/{unknown}").text


def test_a_requeued_job_shows_each_state_in_order(signed_in):
    now = time.time()
    ledger.record("4", now - 900, now - 600, submit=now - 1000, state="REQUEUED")
    ledger.record("4", now - 300, now - 100, submit=now - 600)
    page = signed_in("ana").get("/job/4", follow=True).text
    states = re.findall(r'<li><span class="state[^>]*>(\w+)', page)
    assert states == ["Pending", "Running", "Requeued", "Pending", "Running", "Completed"]


def test_a_waiting_job_shows_no_figures(signed_in):
    ledger.record(
        "4", None, None, "", submit=time.time() - 60, seen_at=time.time(), state="PENDING", req_tres="gres/gpu=1"
    )
    page = signed_in("ana").get("/job/4", follow=True).text
    assert "waiting for its GPUs" in page and "GPU-hours" not in page


def test_the_overview_prices_the_waste(signed_in, jobs):
    Price.objects.create(since=date(2020, 1, 1), per_gpu_hour=10)
    client = signed_in("admin")
    (row,) = client.get("/api/v1/usage?by=cluster").json()["results"]
    assert row["wastedCost"] > 7 and f"worth {row['wastedCost']:.2f}" in client.get("/?from=2d&to=2199-01-01").text


def test_the_usage_csv_has_the_filters_of_the_page(signed_in, jobs):
    client = signed_in("admin")
    (url,) = (url for url in links(client.get("/usage?by=user&search=boris").text) if "csv" in url)
    assert [line.split(",")[0] for line in client.get(url).getvalue().decode().splitlines()[1:]] == ["boris"]


def test_a_node_name_with_a_nul_is_no_node(signed_in, jobs):
    assert signed_in("admin").get("/nodes/n1%00").status_code == 404
