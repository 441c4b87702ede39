"""A cache that all workers share: Redis if there is one and it answers, else files.

While the disk refuses the files, each process caches in its own memory.
"""

import logging
import time
from functools import cached_property
from typing import Any, NamedTuple

from django.conf import settings
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.cache.backends.filebased import FileBasedCache
from django.core.cache.backends.locmem import LocMemCache
from django.core.cache.backends.redis import RedisCache

logger = logging.getLogger(__name__)
RETRY_AFTER_SECONDS = 10


class Entry(NamedTuple):
    written_at: float
    value: Any


class FileCache(FileBasedCache):
    """Ignores what was written while the clock was ahead, which would otherwise stay until that time came."""

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        entry = super().get(key, version=version)
        if isinstance(entry, Entry) and entry.written_at <= time.time():
            return entry.value
        return default

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        super().set(key, Entry(time.time(), value), timeout, version)


class SharedCache(BaseCache):
    redis_failed_at = float("-inf")
    files_failed_at = float("-inf")

    def __init__(self, location: str, params: dict[str, Any]) -> None:
        super().__init__(params)
        self.location = location
        self.params = params
        self.memory = LocMemCache(location, params)
        timeouts = {"OPTIONS": {"socket_connect_timeout": 0.5, "socket_timeout": 0.5, "retry": None}}
        self.redis = RedisCache(settings.REDIS_URL, params | timeouts) if settings.REDIS_URL else None

    @cached_property
    def files(self) -> FileCache:
        """The file cache, made on first use, since that makes its folder, which a full disk may refuse."""
        return FileCache(self.location, self.params)

    def _call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the first cache that works: Redis, then files, then memory."""
        if self.redis and time.monotonic() - SharedCache.redis_failed_at > RETRY_AFTER_SECONDS:
            from redis import RedisError  # slow to import, and most sites have no Redis

            try:
                return getattr(self.redis, method)(*arguments)
            except RedisError as error:
                SharedCache.redis_failed_at = time.monotonic()
                logger.warning("Redis is not answering, so files serve as the cache: %s", error)
        if time.monotonic() - SharedCache.files_failed_at > RETRY_AFTER_SECONDS:
            try:
                return getattr(self.files, method)(*arguments)
            except OSError as error:
                SharedCache.files_failed_at = time.monotonic()
                logger.warning("The cache's files cannot be used, so memory serves as the cache: %s", error)
        return getattr(self.memory, method)(*arguments)

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        return self._call("get", key, default, version)

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        self._call("set", key, value, timeout, version)

    def add(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return bool(self._call("add", key, value, timeout, version))

    def delete(self, key: Any, version: int | None = None) -> bool:
        return bool(self._call("delete", key, version))

    def clear(self) -> None:
        self.memory.clear()
        self.files.clear()
        if self.redis:
            self._clear_redis()

    def _clear_redis(self) -> None:
        """Deletes our keys alone. Redis may be the broker too, so it is never flushed."""
        from redis import Redis, RedisError

        try:
            with Redis.from_url(settings.REDIS_URL, socket_connect_timeout=5, socket_timeout=5, retry=None) as client:
                for key in client.scan_iter(self.make_key("*"), count=1000):
                    client.delete(key)
        except RedisError as error:
            logger.warning("Redis is not answering, so what it has cached stays until it expires: %s", error)
