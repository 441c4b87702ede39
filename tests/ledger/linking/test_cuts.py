"""Measurements that are cut at the edges of runs."""

from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, job, record, settle
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T


def test_several_cuts_in_one_hour_move_no_time_from_a_stale_id_to_the_job():
    first_run = Run("1", gpus("a", 2), T + 570, T + 1135, 80)
    second_run = Run("1", gpus("a"), T + 1459, T + 2659, 80)  # its id stays for 15 minutes after its end
    settle(publish([first_run, second_run]), T, T + HOUR)
    record("1", T + 570, T + 1135, tres="gres/gpu=2", state="REQUEUED")
    record("1", T + 1459, T + 1759, submit=T + 1135)
    # The scrapes are 5.9 s past each half minute, and a reading holds until the next.
    seconds = 2 * (1145.9 - 575.9) + (1759 - 1475.9)
    expect(job("1"), gpuHours=(seconds / HOUR, 1 / HOUR))
