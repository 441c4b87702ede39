import multiprocessing
import threading

import pytest

from gpustats.lib.deadlines import within


def test_a_result_or_an_error_reaches_the_caller():
    assert within(60, lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)


def test_hung_calls_hold_up_no_later_one_and_their_results_go_nowhere():
    release = threading.Event()
    for _ in range(20):
        with pytest.raises(TimeoutError):
            within(0.001, release.wait)
    assert within(60, lambda: "during") == "during"
    release.set()
    assert [within(60, lambda n=n: n) for n in range(50)] == list(range(50))


def test_threads_are_used_again():
    assert len({within(60, threading.current_thread) for _ in range(500)}) < 100


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    for _ in range(10):
        within(60, int)
    child = multiprocessing.get_context("fork").Process(target=within, args=(20, int))
    child.start()
    child.join()
    assert child.exitcode == 0
