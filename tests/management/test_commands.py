import re
import socket
from pathlib import Path

import psycopg
import pytest
from django.db import ProgrammingError

from gpustats.cli import explain
from tests.support.product import installed
from tests.support.services import free_port


@pytest.fixture(scope="module")
def product():
    with installed(f"http://me:hunter2@127.0.0.1:{free_port()}") as product:
        yield product


def failure(product, command, **settings):
    done = product.attempt(*command.split(), **settings)
    assert done.returncode != 0 and done.stdout == "" and done.stderr.count("\n") == 1, done.stderr
    assert "hunter2" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("captrue", "--help"),
        ("capture --wet", "--wet"),
        ("capture", "PROMETHEUS_URL"),
        ("migrate --wet", "--wet"),
        ("backfill", "--from"),
        ("backfill --from 01/02/2026", "2026-03-01"),
        ("backfill --from 1d --to 2d", "earlier"),
        ("backfill --from 2100-01-01 --to 2100-01-02", "future"),
        ("serve --bind 3020", "--bind"),
        ("worker", "REDIS_URL"),
        ("token", "create"),
        ("token create a --role root", "viewer"),
        ("token create a --role user --expires soon", "--expires"),
        ("token revoke nobody", "token list"),
    ],
)
def test_a_failure_is_one_sentence_with_the_fix(product, command, named):
    assert named in failure(product, command)


def test_trouble_with_settings_or_the_database_is_one_sentence(product, tmp_path):
    assert "GPUSTATS_PUBLIC_API" in failure(product, "migrate", GPUSTATS_PUBLIC_API="all")
    assert "gpustats migrate" in failure(product, "token list", GPUSTATS_DATA_DIR=str(tmp_path))
    down = {"SLURM_JOB_METRICS_DATABASE_URL": f"postgres://me:hunter2@127.0.0.1:{free_port()}/metrics"}
    for command in ("migrate", f"serve --bind 127.0.0.1:{free_port()}"):
        assert "SLURM_JOB_METRICS_DATABASE_URL" in failure(product, command, **down)


def test_a_port_in_use_is_named(product):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in failure(product, f"serve --bind 127.0.0.1:{taken.getsockname()[1]}")


def test_help_lists_the_commands(product):
    listed = re.findall(r"^  (\S+)", product.run("--help"), re.M)
    assert {"migrate", "serve", "worker", "capture", "backfill", "token"} <= set(listed)


def test_a_token_is_printed_alone_and_never_stored(product):
    output = product.run("token", "create", "wall", "--role", "viewer", "--expires", "2099-01-31")
    assert re.fullmatch(r"gst_[\w-]{43}\n", output)
    assert not any(output.strip().encode() in file.read_bytes() for file in Path(product.folder).glob("*.sqlite3*"))
    (row,) = [line.split() for line in product.run("token", "list").splitlines() if "wall" in line]
    assert row[1:] == ["wall", "viewer", "valid", "2099-02-01", "00:00Z", "never"]
    product.run("token", "revoke", row[0])
    assert re.findall(r"valid|revoked", product.run("token", "list")) == ["valid", "revoked"]


def test_a_name_that_the_terminal_cannot_show_is_escaped():
    with installed() as product:
        product.new_token("café", "user")
        assert "caf\\xe9" in product.run("token", "list", PYTHONIOENCODING="ascii")


@pytest.mark.parametrize(
    ("cause", "fix"),
    [
        (psycopg.errors.UndefinedTable, "gpustats migrate"),
        (psycopg.errors.UndefinedColumn, "gpustats migrate"),
        (psycopg.errors.InsufficientPrivilege, "grant its user"),
        (psycopg.errors.UndefinedFunction, "SLURM_JOB_METRICS_DATABASE_URL"),
    ],
)
def test_postgresqls_errors_are_explained_in_whichever_language_it_speaks(cause, fix):
    error = ProgrammingError("FEHLER")
    error.__cause__ = cause("FEHLER")
    assert fix in explain(error)
