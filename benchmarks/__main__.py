"""Usage: python -m benchmarks [NAME ...]. docs/reference/performance.md has the method and the current figures."""

import sys
from importlib import import_module

from benchmarks import timing
from tests.support.services import SHARED

NAMES = ("cluster", "scale", "workers", "history", "pages", "long_jobs", "growth", "queues", "imports", "statements")

with SHARED:  # at exit, PostgreSQL's folder would be deleted before it is stopped
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            sys.exit(f"There is no benchmark {name!r}; choose from {', '.join(NAMES)}.")
        module = import_module(f"benchmarks.{name}")
        print(f"\n{module.__doc__}", flush=True)
        module.run()
sys.exit(f"Missed: {'; '.join(timing.missed)}" if timing.missed else 0)
