import re
from pathlib import Path

import pytest

from tests.support.running import running_jobs
from tests.support.services import LOCAL, prometheus, wait_until, write

RULES = Path(__file__).parents[2] / "infra" / "gpu_utilization.yml"


@pytest.fixture(scope="module")
def source():
    """A Prometheus with running jobs and no rules."""
    with prometheus() as url:
        write(url, running_jobs())
        yield url


@pytest.fixture(scope="module")
def source_with_rules():
    with prometheus(rules=re.sub(r"interval: *\w+", "interval: 1s", RULES.read_text())) as url:
        write(url, running_jobs())
        names = ("job:gpu_utilization:current_avg", "job:gpu_memory:current_avg_pct", "job:gpu_count:current")
        for name in names:
            query = f"{url}/api/v1/query?query={name}"
            wait_until(lambda query=query: LOCAL.open(query).read().count(b"hpc_job") == 5, f"{name} is recorded")
        yield url
