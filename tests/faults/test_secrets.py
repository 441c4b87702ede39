"""With every secret set and every link broken, no log, error or page shows one."""

import base64
import json
from urllib.parse import quote

import requests

from tests.faults.site import DATABASE, WHOLE, log_of, query, started
from tests.support.services import down, free_port, wait_until
from tests.support.stand_in import stand_in

MARK = "hush"  # begins every secret, so that one which is cut short is found too
PASSWORD = f"{MARK}-prom/p@ss"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
PATHS = ["/api/gpu?job_id=1", "/api/gpu/node?name=n", "/api/gpu/report", "/api/v1/running", "/api/v1/jobs", "/healthz"]
PAGES = ["/", "/nodes", "/status", "/status?checks=1", "/admin/", "/metrics"]


def echo(request, _):
    """Refuses, and repeats the credentials over and over, so that a message which is cut short ends within one."""
    sent = [value for name, value in request.headers.items() if name.lower().startswith(("auth", "x-"))]
    return 403, [json.dumps({"error": "denied " + " ".join(sent * 30)}).encode()]


def test_no_secret_is_shown(install, database_server):
    nowhere = f"127.0.0.1:{free_port()}"
    with stand_in(echo) as url:
        product = install(
            "postgres",
            PROMETHEUS_URL=url.replace("://", f"://me:{quote(PASSWORD, safe='')}@"),
            GPUSTATS_PROMETHEUS_TOKEN=f"{MARK}-bearer-0123456789",
            GPUSTATS_PROMETHEUS_HEADERS=f"X-Api-Key: {MARK}-header-0123456789012345678901234567890123456789",
            GPU_METRICS_CAPTURE_TOKEN=f"{MARK}-capture",
            SLURM_SERVER="127.0.0.1",
            SLURM_SERVER_PORT=url.rpartition(":")[2],
            SLURM_API_ACCOUNT="slurm",
            SLURM_API_TOKEN=f"{MARK}-slurm-0123456789012345678901234567890123456789",
            REDIS_URL=f"redis://:{MARK}-redis@{nowhere}/0",
            GPUSTATS_IDLE_POLICY="warn",
            GPUSTATS_MAIL_FROM="hpc@example.org",
            GPUSTATS_SMTP_URL=f"smtp://me:{MARK}-smtp@{nowhere}",
            GPUSTATS_IDLE_WEBHOOK=f"http://{nowhere}/{MARK}-webhook",
            GPUSTATS_AUTH_HEADER="Remote-User",
            GPUSTATS_TRUSTED_PROXIES="127.0.0.1",
        )
        with_password = product.env[DATABASE].replace("@", f":{MARK}-database@")
        product.env[DATABASE] = with_password
        product.run("createsuperuser", "--no-input", "--username", "root", "--email", "root@example.org")
        shown = {}

        def attempt(*arguments, **settings):
            done = product.attempt(*arguments, **settings)
            assert done.returncode == 1 and "Traceback" not in done.stderr
            shown[len(shown), *arguments] = done.stdout + done.stderr

        def visit(browser):
            for path in PATHS + PAGES:
                shown[len(shown), path] = browser.get(f"http://{bind}{path}").text
            for token in (f"{MARK}-capture", f"{MARK}-wrong", product.token):
                shown[len(shown), "POST"] = browser.post(f"http://{bind}/api/gpu", headers={"x-api-key": token}).text

        attempt(*WHOLE)
        attempt(*WHOLE, "--distributed")
        attempt("sync-jobs")
        attempt("doctor", PROMETHEUS_URL=url)  # the bearer token is sent only without a password
        attempt("migrate", **{DATABASE: with_password.replace("@", "/@")})
        bind = f"127.0.0.1:{free_port()}"
        with (
            started(product, "worker"),
            started(product, "serve", "--bind", bind, REDIS_URL=""),
            requests.Session() as browser,
        ):
            browser.trust_env, browser.headers["Remote-User"] = False, "root"
            wait_until(lambda: "capture.on_schedule failed" in log_of(product), "capture fails")
            wait_until(lambda: "slurm_sync.on_schedule failed" in log_of(product), "the sync fails")
            wait_until(lambda: "Cannot connect to redis" in log_of(product), "the worker misses Redis")
            visit(browser)
            assert "denied" in browser.get(f"http://{bind}/status").text
            shown["stored errors",] = str(query(product, "SELECT error FROM gpustats_task"))
            with down(database_server):
                visit(browser)
                attempt("capture")
    shown["log",] = log_of(product)
    assert "***" in shown["log",]
    secrets = (MARK, BASIC[:8], product.token)
    leaks = {where: text[text.find(one) :][:60] for where, text in shown.items() for one in secrets if one in text}
    assert not leaks
