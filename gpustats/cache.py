"""A cache that all workers share: Redis if there is one and it answers, else files."""

import logging
import time
from typing import Any

from django.conf import settings
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.cache.backends.filebased import FileBasedCache
from django.core.cache.backends.redis import RedisCache

logger = logging.getLogger(__name__)
RETRY_REDIS_AFTER = 10


class SharedCache(BaseCache):
    redis_failed_at = float("-inf")

    def __init__(self, location: str, params: dict[str, Any]) -> None:
        super().__init__(params)
        self.files = FileBasedCache(location, params)
        patience = {"OPTIONS": {"socket_connect_timeout": 0.5, "socket_timeout": 0.5, "retry": None}}
        self.redis = RedisCache(settings.REDIS_URL, params | patience) if settings.REDIS_URL else None

    def _call(self, method: str, *arguments: Any) -> Any:
        if self.redis and time.monotonic() - SharedCache.redis_failed_at > RETRY_REDIS_AFTER:
            from redis import RedisError  # slow to import, and most sites have no Redis

            try:
                return getattr(self.redis, method)(*arguments)
            except RedisError as error:
                SharedCache.redis_failed_at = time.monotonic()
                logger.warning("Redis is not answering, so files serve as the cache: %s", error)
        return getattr(self.files, method)(*arguments)

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        return self._call("get", key, default, version)

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        self._call("set", key, value, timeout, version)

    def add(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return bool(self._call("add", key, value, timeout, version))

    def delete(self, key: Any, version: int | None = None) -> bool:
        return bool(self._call("delete", key, version))

    def clear(self) -> None:
        self.files.clear()  # Redis may be the broker too, so it is never flushed
