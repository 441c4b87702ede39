"""Leases on pieces of work: keys in Redis, which whoever does the work renews until it is done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import redis

LEASE_SECONDS = 6
WORKING = "working"


def take(store: redis.Redis, key: str) -> bool:
    return bool(store.set(key, WORKING, ex=LEASE_SECONDS, nx=True))


@contextmanager
def renewed(store: redis.Redis, key: str) -> Iterator[None]:
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(1):
            store.set(key, WORKING, ex=LEASE_SECONDS)

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
