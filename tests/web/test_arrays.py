"""An array through the API, the pages and the terminal."""

import html
import json
import re

import pytest

from gpustats.ledger import folding
from gpustats.ledger.models import Job
from gpustats.lib.errors import UserError
from gpustats.terminal import job as job_tool
from gpustats.terminal.local import Local
from tests.support.product import HOUR
from tests.support.sacct import load, row, waiting

GREEDY = dict(AllocTRES="cpu=2,gres/gpu=1,mem=256G,node=1", TotalCPU="00:50:00", MaxRSS="4G")


@pytest.fixture
def ids(db):
    """Our ids by Slurm's. Array 700 has waiting tasks, and the last task of array 800 carries its id."""
    load(row("700_0", 701), row("700_1", 702, State="FAILED"), waiting(700, "2-9"), row(5, **GREEDY))
    load(row("800_0", 801, **GREEDY), row("800_1", 800, seconds=2 * HOUR, **GREEDY))
    return dict(Job.objects.values_list("display_id", "id"))


def test_ids_lead_to_the_array_and_its_last_task_stays_reachable(ids, signed_in):
    browser = signed_in("ana")
    for slurm_id in ("700", "700_7", "700_[2-9]"):
        page = browser.get(f"/job/{slurm_id}", follow=True)
        assert page.context["array"]["states"] == {"PENDING": 8, "COMPLETED": 1, "FAILED": 1}
        assert f'href="{page.redirect_chain[-1][0]}"' in browser.get("/jobs", {"search": slurm_id}).text
    all_tasks = re.search(r'id="all-tasks" href="([^"]+)"', page.text)[1]
    assert len(browser.get(html.unescape(all_tasks)).context["jobs"]) == 3
    assert browser.get("/job/700_10").status_code == 404
    assert browser.get("/job/800").url.endswith("/array")
    task_page = browser.get("/job/800_1", follow=True)
    assert task_page.context["job"]["jobId"] == "800"
    assert f'href="/jobs/{ids["800_1"]}/array"' in task_page.text
    assert "#SBATCH --mem=6G" in task_page.text
    assert "#SBATCH --mem=6G" in browser.get(f"/jobs/{ids['800_1']}/array").text
    assert browser.get(f"/jobs/{ids['5']}/array").status_code == 404


def test_a_stranger_learns_nothing(ids, signed_in):
    browser = signed_in("eve")
    for path in ("/job/700", "/job/700_7", f"/jobs/{ids['700_0']}/array", "/api/v1/arrays/700"):
        assert browser.get(path).status_code == 404
    assert "is an array" not in browser.get("/jobs?search=700").text


def test_two_clusters_give_a_choice(ids, signed_in):
    load(row("700_0", 701, Cluster="west"))
    browser = signed_in("admin")
    reply = browser.get("/api/v1/arrays/700")
    assert (reply.status_code, reply.json()["clusters"]) == (409, ["hpc", "west"])
    assert browser.get("/api/v1/arrays/700?cluster=west").json()["tasks"] == 1
    assert [each["array"]["tasks"] for each in browser.get("/job/700").context["jobs"]] == [10, 1]
    assert browser.get(f"/api/v1/arrays/{10**30}").status_code == 404


def test_lists_fold_only_when_asked(ids, signed_in):
    browser = signed_in("ana")
    assert len(browser.get("/api/v1/jobs").json()["results"]) == 6
    rows = browser.get("/api/v1/jobs?fold=true&ordering=jobId").json()["results"]
    assert [(each["displayId"], each["totals"]["allocatedGpuHours"]) for each in rows] == [
        ("5", 1),
        ("700", 2),
        ("800", 3),
    ]
    assert len(browser.get("/api/v1/jobs?fold=true&format=csv").getvalue().splitlines()) == 4
    page = browser.get("/jobs?fold=true")
    assert "of 3 rows" in page.text and "10 tasks" in page.text
    page = browser.get("/jobs?fold=true&finding=low-coverage")
    assert [each["recoverable"] for each in page.context["jobs"]] == [0, 0, 0]


@pytest.mark.parametrize("count", range(1, 7))
def test_the_first_folded_rows_are_those_of_the_whole_list(db, count):
    load(row("700_0", 701), row("700_1", 702), *(row(job_id) for job_id in range(1, 5)))
    wastes = {"1": 900, "2": 700, "3": 700, "4": 100, "700_0": 400, "700_1": 400}  # no task alone would be second
    for display_id, waste in wastes.items():
        Job.objects.filter(display_id=display_id).update(gpu_seconds=waste, closed_waste=waste, closed_at=1)
    jobs = Job.objects.all()
    ranks = [each["row_rank"] for each in folding.first(jobs, "-wastedGpuHours", count)]
    assert ranks == [900, 800, 700, 700, 100][:count]
    assert folding.count_rows(jobs, count) == min(count, 5)


def test_the_terminal_shows_the_array_but_its_json_stays(ids, capsys):
    def shown(job_id, as_json=False):
        job_tool.run(Local(), {"job": job_id, "cluster": None, "json": as_json})
        return capsys.readouterr().out

    assert shown("700") == shown("700_7")
    assert "10: 8 PENDING, 1 COMPLETED, 1 FAILED" in shown("700")
    assert shown("800").startswith("Job array 800") and shown("800_1").startswith("Job 800_1")
    assert "\n#SBATCH --mem=6G\n" in shown("800") and "\n#SBATCH --mem=6G\n" in shown("5")
    assert json.loads(shown("800", as_json=True))["displayId"] == "800_1"
    with pytest.raises(UserError, match="No GPU job 700_10"):
        shown("700_10")
