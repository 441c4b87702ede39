"""Closes and refunds that are killed, or run at the same moment."""

import json
import signal
from pathlib import Path

import pytest

from tests.faults.site import log_of, query, started
from tests.support.product import installed

JOBS = """JobID|User|Account|Partition|State|Start|End|NodeList|AllocTRES
1|ana|physics|gpu|COMPLETED|2025-03-02T00:00:00|2025-03-02T04:00:00|n1|gres/gpu=1
2|ben|vision|gpu|COMPLETED|2025-03-02T00:00:00|2025-03-02T02:00:00|n2|gres/gpu=1
"""
KILLED_AT_THE_LAST_WRITE = """
import os
from gpustats.billing import closing, log
log.record = lambda *_: os.kill(os.getpid(), 9)
closing.close("2025-03", "tester")
"""
# Each of two processes does its checks, and waits for the other before it asks for the lock.
IN_STEP = """
import os, pathlib, time
from gpustats.billing import closing, refunds
from gpustats.ledger import lock
from gpustats.lib.errors import UserError

writing = lock.writing
for step, work in enumerate([
    lambda: refunds.refund(refunds.find_job("2"), "faulty node", "tester"),
    lambda: closing.close("2025-03", "tester"),
]):
    def writing_in_step():
        pathlib.Path(f"ready-{step}-{os.getpid()}").touch()
        while len(list(pathlib.Path().glob(f"ready-{step}-*"))) < 2:
            time.sleep(0.01)
        return writing()
    lock.writing = writing_in_step
    try:
        work()
    except UserError as error:
        print(error)
"""


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_kill_leaves_no_statement_and_a_race_leaves_one(engine):
    with installed(engine=engine) as product:
        Path(product.folder, "jobs.txt").write_text(JOBS)
        product.run("import-jobs", "jobs.txt")
        product.run("price", "set", "2.50", "--from", "2025-01-01")

        assert product.attempt("shell", "--command", KILLED_AT_THE_LAST_WRITE).returncode == -signal.SIGKILL
        for table in ("statement", "statement_line", "statement_charge", "statement_account"):
            assert query(product, f"SELECT count(*) FROM gpustats_{table}") == [(0,)]

        racer = ("shell", "--command", IN_STEP)
        with started(product, *racer) as first, started(product, *racer) as second:
            assert (first.wait(120), second.wait(120)) == (0, 0), log_of(product)
        assert log_of(product).count("already refunded") == log_of(product).count("already closed") == 1
        statement = json.loads(product.run("statement", "show", "2025-03", "--json"))
        amounts = [line["amount"] for account in statement["accounts"] for line in account["lines"]]
        assert (statement["state"], amounts) == ("closed", ["10.00", "5.00", "-5.00"])
        assert query(product, "SELECT count(*) FROM gpustats_statement_charge") == [(3,)]
