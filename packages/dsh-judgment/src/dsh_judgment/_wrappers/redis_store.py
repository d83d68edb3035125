"""A cache's entries on a Redis server, which many machines can share."""

from math import ceil
from pathlib import Path
from typing import Any

from dsh_judgment._accounts.redis import RedisServer
from dsh_judgment._config.checks import check_url_reference
from dsh_support.credentials import Credentials
from dsh_support.files import home_folder

_PREFIX = "dsh-judgment:cache:v1:"
_INDEX = f"{_PREFIX}index"
_GET = "return redis.call('GET', KEYS[1])"
_PUT = """
local entry, ttl_ms, max_entries = ARGV[1], ARGV[2], tonumber(ARGV[3])
local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + clock[2] / 1000
redis.call('SET', KEYS[1], entry, 'PX', ttl_ms)
redis.call('ZADD', KEYS[2], now_ms + ttl_ms, KEYS[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now_ms)
for _ = 1, redis.call('ZCARD', KEYS[2]) - max_entries do
    redis.call('DEL', redis.call('ZPOPMIN', KEYS[2])[1])
end
"""


class RedisStore:
    """Drops the entry that is nearest to its expiry."""

    def __init__(self, url_ref: str, ttl_s: float, max_entries: int, home: Path | None) -> None:
        check_url_reference("redis_url_ref", url_ref)
        self._arguments = (url_ref, ttl_s, max_entries, home)
        self._bounds = (ceil(ttl_s * 1000), max_entries)
        self._server = RedisServer(url_ref, Credentials(home_folder(home)))

    def get(self, fingerprint: str) -> bytes | None:
        entry: bytes | None = self._server.run(_GET, [_PREFIX + fingerprint], [])
        return entry

    def put(self, fingerprint: str, entry: bytes) -> None:
        self._server.run(_PUT, [_PREFIX + fingerprint, _INDEX], [entry, *self._bounds])

    def close(self) -> None:
        self._server.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments
