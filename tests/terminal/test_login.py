"""What `gpustats login` and `logout` refuse. tests/access/test_login_on_slurm.py has them working."""

import os

import pytest

from gpustats.lib.transport import is_private
from gpustats.terminal import login, login_node, saved_login
from gpustats.terminal.saved_login import SavedLogin
from tests.support.services import free_port
from tests.support.stand_in import stand_in


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def failure(*arguments):
    with pytest.raises(SystemExit) as stop:
        login_node.run(*arguments)
    return str(stop.value)


def test_only_https_and_loopback_are_private():
    private = ["https://hpc.example.org", "http://localhost:1", "http://127.0.0.2", "http://[::1]:1/gpu"]
    public = ["http://192.0.2.1", "http://localhost.example.org", "http://127.0.0.1@example.org"]
    assert [url for url in private + public if is_private(url)] == private


def test_login_says_what_it_lacks():
    assert "No server is set" in failure("login")
    assert "not HTTPS, so your Slurm token was not sent" in failure("login", "--url", "http://hpc.invalid")
    assert "no scontrol here" in failure("login", "--url", f"http://127.0.0.1:{free_port()}")


def test_login_ignores_an_address_in_another_users_file(tmp_path, monkeypatch):
    dot_env = tmp_path / ".env"
    dot_env.write_text(f"GPUSTATS_URL=http://127.0.0.1:{free_port()}\n")
    if os.getuid() == 0:
        os.chown(dot_env, 1, 1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 0)
    assert "another user's .env" in failure("login")


def test_login_follows_no_redirect(monkeypatch):
    monkeypatch.setattr(login, "_slurm_token", lambda: "theirs")
    asked = []

    def redirect(request, _):
        asked.append(request.path)
        request.wfile.write(b"HTTP/1.0 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n")
        return 200, []

    with stand_in(redirect) as url:
        assert "redirects to /elsewhere" in failure("login", "--url", url)
    assert (asked, saved_login.read()) == (["/api/v1/login"], None)


def test_logout_forgets_the_token_even_if_the_server_is_down(capsys):
    saved_login.write(SavedLogin(f"http://127.0.0.1:{free_port()}", "gst_x"))
    assert "was not revoked" in failure("logout")
    login_node.run("logout")
    assert "not logged in" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["", "[]", '{"url": 1, "token": 2}', '{"url": "https://hpc.invalid"}'])
def test_a_damaged_file_is_named(text):
    saved_login.path().parent.mkdir()
    saved_login.path().write_text(text)
    assert "login.json is damaged; run `gpustats login` again" in failure("usage")
