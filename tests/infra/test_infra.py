"""The deployment files in infra/. tests/rules/ has the alerts' cases."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest

from tests.support.demo import demo
from tests.support.product import PROGRAM
from tests.support.services import LOCAL, wait_until

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
DASHBOARD = json.loads((INFRA / "grafana/dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def ask():
    """Gives the series that have a number, from the demo's Prometheus once it has scraped the service twice."""
    with demo() as running:

        def ask(query):
            url = f"{running.prometheus_url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            found = json.load(LOCAL.open(url, timeout=120))["data"]["result"]
            return [one["metric"] for one in found if math.isfinite(float(one["value"][1]))]

        wait_until(lambda: ask("count_over_time(gpustats_gpus[1h]) > 1"), "the service is scraped")
        yield ask


@pytest.mark.parametrize("panel", QUERIES)
def test_every_dashboard_query_has_data_in_the_demo(ask, panel):
    query = QUERIES[panel].replace("$cluster", ".*").replace("$__range", "1d")
    wait_until(lambda: ask(query), f"{query} has data")


def test_the_dashboard_offers_the_clusters(ask):
    (variable,) = (one for one in DASHBOARD["templating"]["list"] if one["name"] == "cluster")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert all(series.get(label) for series in ask(metric)) and ask(metric)


def test_the_alerts_read_series_that_exist(ask):
    run("promtool", "check", "rules", "--lint-fatal", INFRA / "alerts.yml")
    selectors = set(re.findall(r"\((gpustats_\w+)\)|(up\{.*?\})", (INFRA / "alerts.yml").read_text()))
    assert len(selectors) == 4
    assert [one for one in selectors if not ask("".join(one))] == []


@pytest.mark.parametrize("uncommented", [False, True], ids=["sqlite", "postgres-and-redis"])
def test_the_production_settings_pass_the_deployment_checks(tmp_path, uncommented):
    text = (INFRA / "production.env").read_text()
    (tmp_path / ".env").write_text(re.sub(r"# (\w+=)", r"\1", text) if uncommented else text)
    command = [sys.executable, ROOT / "manage.py", "check", "--deploy", "--fail-level", "WARNING"]
    assert "no issues" in run(*command, cwd=tmp_path, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("unit", sorted(INFRA.glob("systemd/*")), ids=lambda path: path.name)
def test_systemd_accepts_the_units(tmp_path, unit):
    (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/gpustats/bin/gpustats", PROGRAM))
    assert unit.name not in run("systemd-analyze", "verify", tmp_path / unit.name)  # it exits 0 on unknown keys
