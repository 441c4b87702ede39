"""Settings for tests that run in this process: never the developer's own data or .env."""

import atexit
import contextlib
import os
import shutil
import tempfile

for name in list(os.environ):
    if name.startswith(("GPUSTATS_", "GPU_METRICS_", "PROMETHEUS_", "SLURM_", "REDIS_", "NEXT_PUBLIC_")):
        del os.environ[name]
folder = os.environ["GPUSTATS_DATA_DIR"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, folder, ignore_errors=True)
with contextlib.chdir(folder):
    from gpustats.settings import *  # noqa: F403
