"""Each notice goes once, to the right person, and a failure is tried again."""

import ssl
import subprocess
import sys
import time

import pytest
from aiosmtpd.smtp import AuthResult
from django.contrib.auth.models import User

from gpustats.policy import enforcing, sending
from gpustats.policy.models import Action
from tests.policy.site import alive, smtp
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus
from tests.support.product import installed, iso
from tests.support.services import prometheus, write

# Its clock stands still, so that the data stays fresh however slow the machine is.
WORKER = """
import os, time, django
os.environ["DJANGO_SETTINGS_MODULE"] = "gpustats.settings"
django.setup()
from gpustats.ledger.models import State
from gpustats.policy.enforcing import on_schedule
time.time = lambda: {now}
State.objects.update(cursor={now} - 60)
print(flush=True)
input()
on_schedule()
"""


def test_mail_goes_to_the_accounts_address_or_else_to_the_domain(site):
    User.objects.create(username="ana", email="ana.lopez@lab.example.org")
    User.objects.create(username="bo")
    site.settings.SITE_URL = "https://hpc.example.org/gpu"
    for raw_id, user in enumerate(["ana", "bo", "cy"], 1):
        site.job(str(raw_id), gpus(user), user=user)
    site.run_to(22, step=11)
    assert site.mail.recipients == ["ana.lopez@lab.example.org", "bo@example.org", "cy@example.org"]
    assert "https://hpc.example.org/gpu/job/1" in site.mail.messages[0].get_content()


@pytest.mark.parametrize(("user", "domain"), [("ana", ""), ("ana, bo", "example.org"), ("a\nBcc: b", "example.org")])
def test_a_user_without_an_address_is_never_cancelled_and_the_log_says_why(site, cancelled, user, domain):
    site.configure_mail(domain=domain)
    site.job(user=user)
    site.run_to(60, step=5)
    assert (site.mail.messages, cancelled) == ([], [])
    assert all("has no valid address" in action.detail for action in Action.objects.all())
    assert {outcome for *_, outcome in site.log()} == {"failed"}


def test_a_jobs_name_stays_text(site, hook):
    name = "größe\r\nBcc: eve@example.org\r\n.\r\n<!channel> {0} %s \u2028"
    site.configure(webhook=hook.url)
    site.job(name=name)
    site.run_to(22, step=11)
    (message,), (post,) = site.mail.messages, hook.posts
    assert site.mail.recipients == ["ana@example.org"]
    assert message["Bcc"] is None and message.get_content_type() == "text/plain"
    assert "größe  Bcc: eve@example.org  .  <!channel> {0} %s" in message.get_content()
    assert (post["jobName"], post["text"]) == (name, "Job 7 has left its GPUs idle for 20 min.")


def test_a_refused_warning_is_retried_and_the_clock_runs_from_its_delivery(site, cancelled, hook):
    site.configure(webhook=hook.url)
    site.job()
    site.mail.refuses = lambda message: "Second" in message["Subject"] and site.now < site.at(40)
    site.run_to(46)
    assert [(minute, outcome) for minute, _, outcome in site.log(step="second-warning", channel="email")] == [
        (28, "failed"), (30, "failed"), (34, "failed"), (42, "done"),
    ]  # fmt: skip
    assert "451" in Action.objects.filter(outcome="failed").first().detail
    assert cancelled == []
    site.run_to(48)
    assert cancelled == ["7"]
    assert [post["event"] for post in hook.posts] == ["first-warning", "second-warning", "cancel"]


def test_a_failed_webhook_is_retried_without_a_second_mail_or_its_url_in_the_log(site, hook):
    site.configure(webhook=hook.url)
    site.job()
    hook.status = 500
    site.run_to(22)
    hook.status = 200
    site.run_to(26)
    assert site.log(channel="webhook") == [(22, "first-warning", "failed"), (24, "first-warning", "done")]
    assert len(site.mail.messages) == 1
    assert [post["deadline"] for post in hook.posts] == [iso(site.at(27))]
    assert not Action.objects.filter(detail__contains="s3cret")


def test_the_owner_hears_of_a_cancellation_even_if_mail_was_down_at_the_time(site, cancelled):
    site.job()
    site.mail.refuses = lambda message: "was cancelled" in message["Subject"] and site.now < site.at(36)
    site.run_to(44)
    assert site.log(step="cancel", channel="email") == [(34, "cancel", "failed"), (36, "cancel", "done")]
    assert cancelled == ["7"]


def test_a_worker_that_comes_by_during_a_send_sends_nothing(site, monkeypatch):
    send = sending.email
    monkeypatch.setattr(sending, "email", lambda *notice: enforcing.on_schedule() or send(*notice))
    site.job()
    site.run_to(30)
    assert len(site.mail.messages) == len(site.log()) == 2


def test_a_send_cut_short_is_neither_repeated_nor_counted_as_delivered(site, cancelled, monkeypatch):
    send = sending.email
    site.job()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(sending, "email", lambda *notice: sys.exit(send(*notice)))
        site.run_to(22)
    site.run_to(60, step=5)
    assert site.log() == [(22, "first-warning", "begun")]
    assert (len(site.mail.messages), cancelled) == (1, [])


@pytest.fixture
def tls(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mail", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *options, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return context


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(
    ("scheme", "option", "sent"), [("smtp", "tls_context", 1), ("smtps", "ssl_context", 1), ("smtp", None, 0)]
)
def test_a_password_is_sent_only_over_tls(site, tls, scheme, option, sent):
    logins = []

    def check(server, session, envelope, mechanism, data):
        logins.append((data.login, data.password))
        return AuthResult(success=True)

    with smtp(scheme, authenticator=check, auth_require_tls=False, **{option: tls} if option else {}) as mail:
        site.configure_mail(smtp_url=mail.url.replace("//", "//hpc:p%40ss@"))
        site.job()
        site.run_to(22, step=22)
    assert (logins, len(mail.messages)) == ([(b"hpc", b"p@ss")] * sent, sent)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_several_processes_and_a_restart_send_each_warning_once(mail, hook, engine, tmp_path):
    now, ids = int(time.time()), [str(number) for number in range(1, 9)]
    runs = [Run(raw_id, gpus(f"n{raw_id}"), now - 1800, now + 240, 0, watts=None) for raw_id in ids]
    rows = [f"{raw_id}|user{raw_id}|RUNNING|{now - 1800}|1800|n{raw_id}|gres/gpu=1" for raw_id in ids]
    (tmp_path / "jobs").write_text("\n".join(["JobIDRaw|User|State|Start|ElapsedRaw|NodeList|AllocTRES", *rows]))
    policy = {"GPUSTATS_IDLE_POLICY": "warn", "GPUSTATS_IDLE_AFTER": "20m", "GPUSTATS_IDLE_WEBHOOK": hook.url}
    policy |= {"GPUSTATS_SMTP_URL": mail.url, "GPUSTATS_MAIL_FROM": "HPC <hpc@example.org>"}
    policy |= {"GPUSTATS_MAIL_DOMAIN": "example.org", "GPUSTATS_SLURM_SOURCE": "sacct"}  # a warning does not ask it
    with prometheus() as url, installed(url, engine) as product:
        write(url, alive(publish(runs)))
        product.run("capture")
        product.run("import-jobs", str(tmp_path / "jobs"))
        code = WORKER.format(now=now)
        command = [sys.executable, "-c", code]
        options = dict(env=product.env | policy, cwd=product.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for count in (3, 1):
            workers = [subprocess.Popen(command, **options) for _ in range(count)]
            for worker in workers:
                worker.stdout.readline()
            for worker in workers:  # all are ready, so they set off together
                worker.stdin.write(b"\n")
                worker.stdin.flush()
            for worker in workers:
                worker.communicate()
            assert [worker.returncode for worker in workers] == [0] * count
    assert sorted(mail.recipients) == [f"user{raw_id}@example.org" for raw_id in ids]
    assert sorted(post["jobId"] for post in hook.posts) == ids
