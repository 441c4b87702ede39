"""A job's log through the API, the page and the terminal. The files are this test's user's, who is the job's too."""

import os
import pwd
import threading
import time

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

from gpustats.access import log_files
from gpustats.ledger.models import Job
from gpustats.lib import tailing
from gpustats.lib.errors import UserError
from gpustats.terminal import logs
from tests.support import ledger
from tests.support.product import HOUR, MIDNIGHT

ME = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture
def root(tmp_path, settings):
    folder = tmp_path / "logs"
    folder.mkdir()
    settings.LOG_ROOTS = [str(folder)]
    return folder


@pytest.fixture
def job(db, root):
    def store(raw_id="7", end=MIDNIGHT + HOUR, **fields):
        defaults = {"user": ME, "account": "biology", "work_dir": str(root), "is_batch": True}
        ledger.record(raw_id, MIDNIGHT, end, **defaults | fields)
        return Job.objects.get(raw_id=raw_id).id

    return store


@pytest.fixture
def ask(signed_in):
    return lambda our_id, query="", name=ME: signed_in(name).get(f"/api/v1/jobs/{our_id}/log?{query}")


@pytest.mark.slow
def test_only_the_owner_and_admins_read_it(job, root, ask, signed_in):
    (root / "slurm-7.out").write_text("epoch 1\n")
    our_id = job()
    expected = {ME: 200, "admin": 200, "viewer": 403, "leader": 403, "stranger": 404}
    for name, status in expected.items():
        for path in (f"/api/v1/jobs/{our_id}/log", f"/api/v1/jobs/{our_id}/log-files", f"/jobs/{our_id}/log"):
            reply = signed_in(name).get(path)
            assert reply.status_code == status, (name, path)
            assert status == 200 or ("epoch" not in reply.text and str(root) not in reply.text)
        assert ('id="job-log"' in signed_in(name).get(f"/jobs/{our_id}").text) == (status == 200)
    assert ask(our_id).json() == {"text": "epoch 1\n", "offset": 8, "size": 8}

    owner_and_viewer = signed_in(ME)
    Group.objects.get(name="viewers").user_set.add(owner_and_viewer.session["_auth_user_id"])
    assert owner_and_viewer.get(f"/api/v1/jobs/{our_id}/log").status_code == 200


def test_it_is_off_until_roots_are_named(job, root, ask, signed_in, settings):
    (root / "slurm-7.out").write_text("epoch 1\n")
    settings.LOG_ROOTS = []
    reply = ask(job())
    assert reply.status_code == 404 and "GPUSTATS_LOG_ROOTS" in reply.json()["message"]
    page = signed_in(ME).get(f"/jobs/{job()}").text
    assert "gpustats logs 7" in page and "GPUSTATS_LOG_ROOTS" in page


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda log, outside: log.symlink_to(outside), "outside the folders"),
        (lambda log, outside: log.hardlink_to(outside), "hard link"),
        (lambda log, outside: os.mkfifo(log), "not a regular file"),
        (lambda log, outside: log.mkdir(), "not a regular file"),
        (lambda log, outside: log.symlink_to(log), "it is missing"),
        (lambda log, outside: None, "it is missing"),
    ],
)
def test_what_is_not_a_plain_file_under_a_root_is_refused(job, root, ask, make, reason):
    outside = root.with_name("logs-private") / "key"  # its name starts as the root's does
    outside.parent.mkdir()
    outside.write_text("secret")
    make(root / "slurm-7.out", outside)
    reply = ask(job())
    assert reply.status_code == 404 and reason in reply.json()["message"] and "secret" not in reply.text


def test_a_refusal_is_the_same_whether_or_not_anothers_file_exists(job, root, ask):
    our_id = job(user="daemon")
    missing = ask(our_id, name="daemon")
    (root / "slurm-7.out").write_text("not daemon's")
    present = ask(our_id, name="daemon")
    assert (present.status_code, present.json()) == (404, missing.json())
    assert "does not know the user" in ask(job("8", user="no-such-user"), name="admin").json()["message"]


def test_a_path_cannot_probe_for_folders_and_links_may_lead_into_a_root(job, root, ask, settings):
    (root / "out").write_text("mine")
    assert ask(job(stdout=f"{root}/absent/../out")).json()["text"] == "mine"
    root.with_name("link").symlink_to(root)
    settings.LOG_ROOTS = [str(root.with_name("link"))]
    assert ask(job("8", stdout=f"{root.parent}/link/out")).json()["text"] == "mine"


def test_a_file_swapped_after_the_checks_is_not_read(job, root, ask, monkeypatch):
    log = root / "slurm-7.out"
    log.write_text("mine")
    root.with_name("key").write_text("secret")
    read_piece = tailing.read_piece

    def swap_and_read(*arguments):
        log.unlink()
        log.symlink_to(root.with_name("key"))
        return read_piece(*arguments)

    monkeypatch.setattr(tailing, "read_piece", swap_and_read)
    assert ask(job()).json()["text"] == "mine"


def test_offsets_give_each_character_once(job, root, ask):
    log = root / "slurm-7.out"
    our_id = job()
    log.write_bytes("a€".encode()[:-1])
    assert ask(our_id, "offset=0").json() == {"text": "a", "offset": 1, "size": 3}
    log.write_bytes("a€b".encode() + b"\xff")
    assert ask(our_id, "offset=1").json() == {"text": "€b\ufffd", "offset": 6, "size": 6}
    assert ask(our_id, "offset=2").json()["text"] == "b\ufffd"
    assert ask(our_id, "offset=6").json() == {"text": "", "offset": 6, "size": 6}
    assert ask(our_id, "offset=7").json() == {"text": "", "offset": 0, "size": 6}
    for bad in ("offset=-1", "offset=x", "offset=1.5", f"offset={2**63}", "stream=stdin"):
        assert ask(our_id, bad).status_code == 400


def test_a_huge_file_gives_a_bounded_piece(job, root, ask):
    size = 50 * 2**30
    with open(root / "slurm-7.out", "wb") as log:
        log.seek(size - 5)  # it takes no room
        log.write(b"done\n")
    end = ask(job()).json()
    assert (end["offset"], end["size"], len(end["text"]), end["text"][-5:]) == (size, size, 65_536, "done\n")
    assert ask(job(), "offset=0").json()["offset"] == 65_536


def test_a_hung_mount_holds_one_thread_and_nobody_else_up(job, root, ask, monkeypatch):
    (root / "slurm-7.out").write_text("mine")
    mine, hanging = job(), job("8", user="daemon", work_dir=str(root / "hung"))
    is_back = threading.Event()
    hung_paths = []
    pinned = tailing.pinned

    def hang(path):
        if "/hung/" in path:
            hung_paths.append(path)
            is_back.wait()
        return pinned(path)

    monkeypatch.setattr(tailing, "pinned", hang)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(log_files, "TIMEOUT_SECONDS", 0.05)
            assert [ask(hanging, name="daemon").status_code for _ in range(5)] == [503] * 5
        assert ask(mine).json()["text"] == "mine"
        assert len(hung_paths) == 1
        monkeypatch.setattr(log_files, "MOST_UNFINISHED_READS", 1)
        assert ask(mine).status_code == 503
    finally:
        is_back.set()


def test_the_page_shows_both_streams_as_text(job, root, signed_in):
    (root / "out").write_bytes(b"<script>x</script>\x1b[2J\r\n 10%\r 50%\r100%\r\n")
    (root / "err-7").write_text("Traceback")
    reply = signed_in(ME).get(f"/jobs/{job(stdout='out', stderr='err-%j')}/log", headers={"HX-Request": "true"})
    assert "<pre>&lt;script&gt;x&lt;/script&gt;\\x1b[2J\n100%\n</pre>" in reply.text
    assert "<pre>Traceback</pre>" in reply.text
    assert reply.status_code == 286  # the job has ended, so the page stops asking


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"is_batch": False}, "not a batch job"),
        ({"work_dir": ""}, "which folder"),
        ({"is_batch": None}, "only its default was tried"),
    ],
)
def test_a_log_that_slurm_does_not_name_says_why(job, ask, fields, reason):
    assert reason in ask(job(**fields)).json()["message"]


def test_the_command_needs_no_roots_and_keeps_escapes_as_text(job, root, settings, capsys):
    settings.LOG_ROOTS = []
    (root / "slurm-7_2.out").write_bytes(b"\x1b]0;title\x07\tok\n1%\r2%")
    (root / "err").write_text("Traceback\n")
    job(display_id="7_2", stderr="err")
    job("8", display_id="7_3")
    call_command("logs", "7_2")
    assert capsys.readouterr() == (
        "\\x1b]0;title\\x07\tok\n2%\n",
        f"Its errors are in {root}/err; --errors shows them.\n",
    )
    call_command("logs", "7_2", "--errors")
    assert capsys.readouterr() == ("Traceback\n", "")
    call_command("logs", "7")
    assert "Job 7 is an array" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"no file .*slurm-7_3\.out"):
        call_command("logs", "7_3")
    os.mkfifo(root / "slurm-7_3.out")
    with pytest.raises(UserError, match="not a regular file"):
        call_command("logs", "7_3")


def test_following_waits_for_the_file_and_ends_with_the_job(job, root, monkeypatch, capsys):
    log = root / "slurm-7.out"
    job(end=None, seen_at=int(time.time()))
    steps = iter(
        [
            lambda: log.write_bytes(b"first\r"),
            lambda: log.write_bytes(b"first\r\n10%"),
            lambda: log.write_bytes(b"first\r\n10%\r20%\r30%"),
            lambda: log.write_bytes(b"again\n"),
            lambda: (log.write_bytes(b"again\nlast\n"), job()),
        ]
    )
    monkeypatch.setattr(logs, "ASK_EVERY_SECONDS", 0)
    monkeypatch.setattr(logs.time, "sleep", lambda seconds: next(steps)())
    call_command("logs", "7", "--follow")
    printed = capsys.readouterr()
    assert printed.out == "first\n10%\n30%\nagain\nlast\n"
    assert "Waiting for it" in printed.err and "begun again" in printed.err
