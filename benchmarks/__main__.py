"""Usage: python -m benchmarks [NAME ...]. docs/reference/performance.md has the method and the current figures."""

import sys
from importlib import import_module

from benchmarks import timing
from tests.support.services import SHARED

NAMES = ("cluster", "scale", "history", "growth", "imports", "statements")

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}; choose from {', '.join(NAMES)}.")
    module = import_module(f"benchmarks.{name}")
    print(f"\n{module.__doc__}", flush=True)
    module.run()
SHARED.close()  # at exit, PostgreSQL's folder would be deleted before it is stopped
sys.exit(f"Missed: {'; '.join(timing.missed)}" if timing.missed else 0)
