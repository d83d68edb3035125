"""Answering a repeated request from a store."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from dsh_judgment._answers.documents import result_document
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Result
from dsh_support.drivers import Flow, Step
from dsh_support.files import StrPath

from .base import Arguments, AsyncWrapper, J, NotSent, Put, SyncWrapper, Wrapper, check_positive
from .flights import Flight, Flights, Follow, Lead
from .sharing import own_error, own_result
from .stores import MemoryStore, Store

T = TypeVar("T")

_log = logging.getLogger("dsh_judgment")


class _Stored(msgspec.Struct):
    v: Literal[1]
    at: float
    result: dict[str, Any]


_decode = msgspec.json.Decoder(_Stored).decode


class _Blocking(Step[T]):
    """A use of the disk or of Redis, which must not hold up an event loop."""

    function: Callable[[], T]

    def run(self) -> T:
        return self.function()

    async def arun(self) -> T:
        return await asyncio.to_thread(self.function)


class _Cached(Wrapper[J]):
    def __init__(
        self,
        judge: J,
        *,
        ttl_s: float = 86_400,
        max_entries: int = 10_000,
        folder: StrPath | None = None,
        redis_url_ref: str | None = None,
    ) -> None:
        super().__init__(judge)
        check_positive(ttl_s=ttl_s, max_entries=max_entries)
        self._ttl_s = ttl_s
        self._store: Store = MemoryStore(int(max_entries))
        if folder is not None and redis_url_ref is not None:
            raise ValueError("give folder or redis_url_ref, not both")
        if folder is not None:
            from .disk_store import DiskStore

            self._store = DiskStore(Path(folder).expanduser().absolute(), ttl_s, int(max_entries))
        elif redis_url_ref is not None:
            from .redis_store import RedisStore

            home = client._given_home if (client := self._client()) else None
            self._store = RedisStore(redis_url_ref, ttl_s, int(max_entries), home)
        self._in_memory = isinstance(self._store, MemoryStore)
        self._flights = Flights[Flight]()
        self._failing = False

    def _answer(self, ask: Arguments) -> Flow[Result]:
        if not ask.is_well_formed():
            return (yield from Put(ask, self.judge))
        started = time.perf_counter()
        fingerprint = ask.fingerprint(self.judge)
        if self._in_memory and (hit := self._find(ask, fingerprint, started)):
            return hit
        # Callers share only if purpose and timeout match, or one's limits would fail another.
        key = (self._event_loop(), fingerprint, ask.purpose, ask.timeout_ms)
        new = Flight(self._new_event())
        with self._flights.lock:
            flight = self._flights.open.setdefault(key, new)
        if flight is new:
            work = self._fetch(ask, fingerprint, started)
            pays = yield from Lead(flight, work, partial(self._flights.close, key, flight))
        else:
            pays = yield from Follow(flight)
        outcome = flight.outcome
        if isinstance(outcome, NotSent) and flight is not new:
            return (yield from self._fetch(ask, fingerprint, started))
        if isinstance(outcome, Exception):
            raise own_error(outcome, fingerprint, pays, started)
        if outcome is not None and flight is new and pays:
            return outcome
        # The fingerprints differ if the leader's state or the settings changed under it.
        if outcome is not None and outcome.fingerprint == fingerprint:
            return own_result(result_document(outcome), ask.questions, pays, started)
        return (yield from self._answer(ask))

    def _fetch(self, ask: Arguments, fingerprint: str, started: float) -> Flow[Result]:
        # The flight stays open until its entry is stored, so a later caller finds one or the other.
        if self._in_memory:
            hit = self._find(ask, fingerprint, started)
        else:
            hit = yield from _Blocking(partial(self._find, ask, fingerprint, started))
        if hit is not None:
            return hit
        fresh = yield from Put(ask, self.judge)
        if self._in_memory:
            self._keep(fresh)
        else:
            yield from _Blocking(partial(self._keep, fresh))
        return fresh

    def _find(self, ask: Arguments, fingerprint: str, started: float) -> Result | None:
        try:
            if (data := self._store.get(fingerprint)) is None:
                return None
            entry = _decode(data)
            if (
                abs(time.time() - entry.at) < self._ttl_s
                and entry.result.get("fingerprint") == fingerprint
            ):
                return own_result(entry.result | {"source": "cache"}, ask.questions, False, started)
        except OSError as error:
            self._complain(error)
        except (ValueError, msgspec.DecodeError, JudgmentError):
            _log.info("The cache's entry for %s is not valid and will be replaced", fingerprint)
        return None

    def _keep(self, result: Result) -> None:
        entry = _Stored(1, time.time(), result_document(result))
        try:
            # `float` is for a judge whose numbers are NumPy's.
            self._store.put(result.fingerprint, msgspec.json.encode(entry, enc_hook=float))
        except OSError as error:
            self._complain(error)
        else:
            self._failing = False

    def _complain(self, error: OSError) -> None:
        if not self._failing:
            _log.warning("Calls go uncached until the cache can be used: %s", error)
        self._failing = True

    def _release(self) -> None:
        self._store.close()


class Cached(_Cached[Judge], SyncWrapper):
    """Keeps results by fingerprint, and lets identical calls in flight share one request.

    A hit has the source `cache`, and no tokens or cost. Entries live in memory by default.

    Args:
        judge: The judge to ask when there is no entry.
        ttl_s: How long an entry is used.
        max_entries: Past it, memory drops the least recently used entry, other stores the oldest.
        folder: Keep entries in this folder on a local disk, shared between processes.
        redis_url_ref: Keep entries on Redis. It names the variable that holds the server's URL.

    Raises:
        ValueError: A number is not above 0, or both `folder` and `redis_url_ref` are given.
    """


class AsyncCached(_Cached[AsyncJudge], AsyncWrapper):
    """`Cached` for asyncio. A disk or Redis is used from a thread."""
