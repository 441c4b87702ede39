"""A time limit for calls that have none of their own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, call: Callable[[], T]) -> T:
    """Runs the call in a thread. After the time, raises TimeoutError and leaves that thread behind."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    # Not an executor's thread, which the process would wait for at exit.
    threading.Thread(target=work, daemon=True).start()
    return outcome.result(seconds)
