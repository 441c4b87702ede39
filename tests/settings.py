"""Settings for tests that run in this process: never the developer's own data or .env.

The database is SQLite, or with TEST_DATABASE=postgres a throw-away PostgreSQL.
"""

import contextlib
import os
import tempfile
from unittest import mock

from tests.support import services

for name in list(os.environ):
    if name.startswith(("GPUSTATS_", "GPU_METRICS_", "PROMETHEUS_", "SLURM_", "REDIS_", "NEXT_PUBLIC_")):
        del os.environ[name]
folder = os.environ["GPUSTATS_DATA_DIR"] = services.SHARED.enter_context(tempfile.TemporaryDirectory())

database = {}
match os.environ.get("TEST_DATABASE", "sqlite"):
    case "postgres":
        database["SLURM_JOB_METRICS_DATABASE_URL"] = services.SHARED.enter_context(services.postgres("fsync=off"))
    case "sqlite":
        pass
    case other:
        raise ValueError(f"TEST_DATABASE is {other!r}, and must be sqlite or postgres.")

with contextlib.chdir(folder), mock.patch.dict(os.environ, database):
    from gpustats.settings import *  # noqa: F403

if not database:
    # In memory, SQLite has no write-ahead log, so readers and writers would not behave as they do in service.
    DATABASES["default"]["TEST"] = {"NAME": os.path.join(folder, "test.sqlite3")}  # noqa: F405
