"""A time limit for calls that have none of their own."""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Outbox = SimpleQueue[tuple[T, Exception | None]]  # a Future would add a tenth to a small query
Inbox = SimpleQueue[tuple[Callable[[], Any], Outbox[Any]]]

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
    outbox: Outbox[T] = SimpleQueue()
    inbox.put((call, outbox))
    try:
        result, error = outbox.get(timeout=max(seconds, 0))
    except Empty:
        raise TimeoutError from None
    if error:
        raise error
    return result


def _work(inbox: Inbox) -> None:
    while True:
        call, outbox = inbox.get()
        try:
            outbox.put((call(), None))
        except Exception as error:
            outbox.put((None, error))
        del call, outbox  # an idle thread must not keep a large reply alive
        _idle_inboxes.append(inbox)
