"""POST /api/v1/login and /api/v1/logout. test_login_on_slurm.py has what a real Slurm accepts."""

import json
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.cache import cache
from django.test import Client
from django.utils import timezone

from gpustats.access import callers
from gpustats.access.callers import Caller
from gpustats.access.models import SignInAttempt, Token
from gpustats.doctor import signin as doctor
from gpustats.lib.errors import UserError
from tests.support.services import free_port
from tests.support.stand_in import stand_in

ACCEPTED = 200, [b'{"licenses": []}']
REFUSED = 511, [b'{"errors": [{"error_number": 1007, "error": "Protocol authentication error"}]}']


@pytest.fixture(autouse=True)
def slurmrestd(db, settings):
    """Accepts "token-of-NAME" for NAME, until a test sets its `answer`."""

    def answer(request, _):
        name, token = request.headers["X-SLURM-USER-NAME"], request.headers["X-SLURM-USER-TOKEN"]
        answer.asked.append((name, token))
        return answer.answer or (ACCEPTED if token == f"token-of-{name}" else REFUSED)

    answer.asked, answer.answer = [], None
    cache.clear()
    with stand_in(answer) as settings.SLURM_URL:
        settings.SLURM_LOGIN, settings.SLURM_API_VERSION = True, "v0.0.42"
        settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = "ana", "token-of-ana"
        yield answer


def log_in(name="ana", token=None, headers=None, **request):
    credentials = {"X-SLURM-USER-NAME": name, "X-SLURM-USER-TOKEN": f"token-of-{name}" if token is None else token}
    return Client().post("/api/v1/login", headers=credentials | (headers or {}), **request)


def log_out(secret):
    return Client().post("/api/v1/logout", headers={"Authorization": f"Bearer {secret}"})


def test_even_an_admins_name_gets_the_role_user_for_thirty_days():
    User.objects.create_superuser("ana")
    reply = log_in(headers={"Authorization": "Bearer gst_expired"})
    assert callers.from_token(reply.json()["token"]) == Caller("ana", "user")
    expires = Token.objects.get().expires
    assert reply.json()["expires"] == f"{expires:%Y-%m-%dT%H:%M:%SZ}"
    assert timedelta(days=29) < expires - timezone.now() <= timedelta(days=30)


def test_it_is_off_until_set(settings, slurmrestd):
    settings.SLURM_LOGIN = False
    assert (log_in().status_code, slurmrestd.asked) == (404, [])


@pytest.mark.parametrize(
    ("name", "token"),
    [("ana", ""), ("", "token-of-"), ("ana", '""'), ("ana", "SLURM_JWT="), ("a na", "x"), ("é", "x"), ("a" * 151, "x")],
)
def test_malformed_credentials_never_reach_slurm(slurmrestd, name, token):
    assert (log_in(name, token).status_code, slurmrestd.asked) == (401, [])


def test_it_needs_https_except_from_this_machine(slurmrestd):
    assert log_in(REMOTE_ADDR="192.0.2.1").status_code == 403
    assert log_in(headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 403
    assert slurmrestd.asked == []
    assert log_in(REMOTE_ADDR="192.0.2.1", secure=True).status_code == 200


def test_a_slurmrestd_that_accepts_anything_logs_nobody_in(slurmrestd):
    slurmrestd.answer = ACCEPTED
    reply = log_in(token="made-up")
    assert (reply.status_code, Token.objects.count()) == (503, 0)
    assert "accepts a false token" in reply.json()["message"]


def test_doctor_wants_https_and_a_slurmrestd_that_refuses(settings, slurmrestd):
    assert doctor.slurm_tokens().state == "warning"
    settings.SITE_URL = "https://hpc.example.org"
    assert doctor.slurm_tokens().state == "ok"
    slurmrestd.answer = ACCEPTED
    with pytest.raises(UserError, match="accepts a false token"):
        doctor.slurm_tokens()


@pytest.mark.parametrize("status", [200, 302, 500, 502])
@pytest.mark.parametrize("body", [{}, {"licenses": [], "errors": [{"error": "lost abc.def.ghi-secret"}]}])
def test_an_unclear_answer_is_an_outage_and_repeats_no_secret(slurmrestd, caplog, status, body):
    slurmrestd.answer = status, [json.dumps(body).encode()]
    reply = log_in(token="abc.def.ghi-secret")
    assert (reply.status_code, Token.objects.count()) == (503, 0)
    assert "ghi-secret" not in reply.text + caplog.text


def test_no_slurmrestd_is_an_outage(settings):
    for settings.SLURM_URL in (f"http://127.0.0.1:{free_port()}", ""):
        assert log_in().status_code == 503


def test_a_deactivated_person_cannot_log_in_and_loses_their_token():
    secret = log_in().json()["token"]
    ana = User.objects.create_user("ana")
    ana.is_active = False
    ana.save()
    assert callers.from_token(secret) is None
    assert log_in().status_code == 401
    assert "deactivated" not in log_in(token="wrong").text


def test_failures_stop_one_name_and_neither_its_neighbours_nor_its_password():
    assert [log_in(token="wrong").status_code for _ in range(21)] == [401] * 20 + [429]
    assert log_in("boris").status_code == 200
    assert not SignInAttempt.objects.exists()


def test_only_the_newest_ten_logins_are_kept():
    admins = Token.objects.create(name="ana", role="user", digest="x")
    secrets = [log_in().json()["token"] for _ in range(12)]
    assert [bool(callers.from_token(secret)) for secret in secrets] == [False] * 2 + [True] * 10
    log_out(secrets[-1])
    log_in()
    assert callers.from_token(secrets[2])
    assert Token.objects.exclude(id=admins.id).count() == 10 == Token.objects.count() - 1


def test_logout_revokes_that_login_and_no_other_token():
    first, second = log_in().json()["token"], log_in().json()["token"]
    admins = Token(name="ana", role="user")
    admins_secret = admins.set_secret()
    admins.save()
    assert [log_out(secret).status_code for secret in (first, admins_secret, "")] == [200, 401, 401]
    assert [bool(callers.from_token(secret)) for secret in (first, second, admins_secret)] == [False, True, True]
