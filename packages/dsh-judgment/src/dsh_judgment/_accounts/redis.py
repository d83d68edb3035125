"""Running scripts on a Redis server whose URL, which may hold a password, is kept like a key."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from dsh_support.credentials import Credentials
from dsh_support.extras import needs
from dsh_support.live import SettingsError

with needs("A Redis store", "redis"):
    import redis
    from redis.backoff import NoBackoff
    from redis.commands.core import Script
    from redis.retry import Retry

_TIMEOUT_S = 2
# After a timeout calls fail at once for this long, so that they do not queue behind one another.
_REST_S = 1


class RedisServer:
    """Safe across threads and after a fork. The URL is looked up afresh for each call."""

    def __init__(self, url_ref: str, credentials: Credentials) -> None:
        self._url_ref = url_ref
        self._credentials = credentials
        self._current: tuple[str, redis.Redis, Callable[[str], Script]] | None = None
        self._resting_until = 0.0

    def run(self, source: str, keys: Sequence[str], arguments: Sequence[bytes | int]) -> Any:
        """Run a Lua script, atomically and at most once. Raises `OSError`."""
        subject = f"the Redis server in {self._url_ref}"
        if time.monotonic() < self._resting_until:
            raise TimeoutError(f"{subject} did not answer within {_TIMEOUT_S} s")
        # Causes are dropped because they can repeat the URL.
        try:
            return self._script(source)(keys, arguments)
        except redis.TimeoutError:
            self._resting_until = time.monotonic() + _REST_S
            raise TimeoutError(f"{subject} did not answer within {_TIMEOUT_S} s") from None
        except (redis.RedisError, SettingsError) as error:
            raise OSError(f"{subject} cannot be used: {error}") from None
        except (ValueError, TypeError):
            raise OSError(
                f"{self._url_ref} must hold a URL such as redis://:PASSWORD@HOST:6379/0, with any "
                "punctuation in the password percent-encoded"
            ) from None

    def close(self) -> None:
        if self._current is not None:
            self._current[1].connection_pool.disconnect(inuse_connections=False)

    def _script(self, source: str) -> Script:
        if (found := self._credentials.find(self._url_ref)) is None:
            raise OSError(f"set {self._url_ref} to a Redis URL, in the environment or a .env file")
        url, current = found.reveal(), self._current
        if current is None or current[0] != url:
            parts = urlsplit(url)
            # redis-py would take part of such a password for the address, or default to localhost.
            if parts.scheme != "unix" and (
                not parts.hostname or url.count("@") != parts.netloc.count("@")
            ):
                raise ValueError
            client = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                retry=Retry(NoBackoff(), 0),
                max_connections=2**31,
            )
            current = self._current = (url, client, cache(client.register_script))
        return current[2](source)
