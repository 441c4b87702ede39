"""A list that moves to a temporary file when it grows, so that a large import needs little memory."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

MAX_MEMORY_BYTES = 10_000_000
Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Add all the items, and then read them once."""

    def __enter__(self) -> Self:
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)
        self._count = 0
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, item: Item) -> None:
        pickle.dump(item, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)
