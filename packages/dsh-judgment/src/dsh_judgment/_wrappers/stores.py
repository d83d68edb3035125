"""What a cache needs of a store, and the store in memory."""

import threading
from collections import OrderedDict
from typing import Any, Protocol

from dsh_support.forks import reset_after_fork


class Store(Protocol):
    """Safe across threads. `get` and `put` raise `OSError`. A pickle holds no entry."""

    def get(self, fingerprint: str) -> bytes | None: ...
    def put(self, fingerprint: str, entry: bytes) -> None: ...
    def close(self) -> None: ...


class MemoryStore:
    """Drops the entry that was used longest ago."""

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def get(self, fingerprint: str) -> bytes | None:
        with self._lock:
            if (entry := self._entries.get(fingerprint)) is not None:
                self._entries.move_to_end(fingerprint)
            return entry

    def put(self, fingerprint: str, entry: bytes) -> None:
        with self._lock:
            self._entries[fingerprint] = entry
            self._entries.move_to_end(fingerprint)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._max_entries,)
