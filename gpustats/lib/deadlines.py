"""A time limit for calls that have none of their own."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

# Threads are used again, since starting one costs as much as a small query.
_idle_inboxes: list[Inbox] = []
os.register_at_fork(after_in_child=_idle_inboxes.clear)


def within(seconds: float, call: Callable[[], T]) -> T:
    """Runs the call in another thread. After the time, raises TimeoutError and leaves the call running."""
    try:
        inbox = _idle_inboxes.pop()
    except IndexError:
        inbox = SimpleQueue()
        # Not an executor's thread, which the process would wait for at exit.
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    outcome: Future[T] = Future()
    inbox.put((call, outcome))
    return outcome.result(seconds)


def _work(inbox: Inbox) -> None:
    while True:
        call, outcome = inbox.get()
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
        del call, outcome  # an idle thread must not keep a large reply alive
        _idle_inboxes.append(inbox)
