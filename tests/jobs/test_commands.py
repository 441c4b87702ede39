import subprocess
import time
from pathlib import Path

import pytest

from gpustats.demo import slurmrestd
from tests.jobs.samples import sacct
from tests.support.product import HOUR, MIDNIGHT, PROGRAM, installed, iso
from tests.support.services import free_port, prometheus


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def product(request):
    with installed(engine=request.param) as product:
        yield product


def test_an_import_keeps_good_rows_reports_bad_ones_and_can_be_repeated(product):
    Path(product.folder, "jobs.txt").write_text(sacct(dict(State="RUNNING"), dict(Start="soon")))
    done = product.attempt("import-jobs", "jobs.txt")
    assert (done.returncode, "1 new" in done.stdout, "1 bad row" in done.stdout) == (0, True, True)
    assert "line 3: 'soon' is not a time" in done.stderr
    assert "0 new runs, 0 changed" in product.run("import-jobs", "jobs.txt")
    options = dict(input=sacct().encode(), env=product.env, cwd=product.folder)
    assert b"0 new runs, 1 changed" in subprocess.check_output([PROGRAM, "import-jobs", "-"], **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import-jobs", "nowhere.txt"], "Cannot read nowhere.txt"),
        (["import-jobs", "-"], "is empty"),
        (["import-jobs", "-", "--timezone", "Oslo"], "not a time zone"),
        (["sync-jobs"], "SLURM_SERVER"),
    ],
)
def test_a_failure_is_one_sentence(product, arguments, cause):
    done = product.attempt(*arguments)
    assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_the_demos_slurm_syncs(product):
    with slurmrestd.serving(int(time.time()) - HOUR) as settings:
        assert " 0 new runs" not in product.run("sync-jobs", **settings)


def test_a_backfill_outlives_slurm_being_down(product):
    down = dict(SLURM_SERVER="127.0.0.1", SLURM_SERVER_PORT=str(free_port()))
    with prometheus() as url:
        done = product.attempt(
            "backfill", "--from", iso(MIDNIGHT), "--to", iso(MIDNIGHT + HOUR), PROMETHEUS_URL=url, **down
        )
    assert (done.returncode, "Read 1 hours" in done.stdout, "cannot be reached" in done.stderr) == (0, True, True)
