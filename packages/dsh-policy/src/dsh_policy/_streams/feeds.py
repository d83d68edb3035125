"""Reading a stream with a time limit, without losing the chunk that comes too late.

A timed read happens in a thread or a task. It gives each chunk to `absorb` there, for as long as
that returns true, which saves a switch for each chunk. A chunk that comes after the limit is kept
for the next read. Once a stream is released, its chunks come straight from the source.
"""

import contextvars
import enum
import socket
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    import asyncio

C = TypeVar("C")


class Gap(enum.Enum):
    """What a read gives in place of a chunk."""

    PAUSE = enum.auto()
    """The time is up, or `absorb` has had enough."""
    END = enum.auto()


class Feed(Generic[C]):
    """`response` is the HTTP response behind the chunks, if one is known."""

    def __init__(self, chunks: Iterable[C], close: Callable[[], object], response: Any) -> None:
        self.chunks = iter(chunks)
        self._close = close
        self._response = response
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._results: SimpleQueue[C | Gap | BaseException] = SimpleQueue()
        self._worker: threading.Thread | None = None
        self._absorb: Callable[[C], bool] | None = None
        self._absorbing = threading.Lock()
        self._is_pending = False
        self._is_closed = False

    def read(self, timeout_s: float | None, absorb: Callable[[C], bool] | None = None) -> C | Gap:
        self._absorb = absorb
        if not self._is_pending:
            if timeout_s is None:
                return next(self.chunks, Gap.END)
            if self._worker is None:
                run = contextvars.copy_context().run
                self._worker = threading.Thread(
                    target=run, args=(self._work,), name="dsh-policy-read", daemon=True
                )
                self._worker.start()
            self._is_pending = True
            self._orders.put(True)
        try:
            result = self._results.get(timeout=timeout_s)
        except Empty:
            return Gap.PAUSE
        finally:
            with self._absorbing:
                self._absorb = None
        self._is_pending = False
        if isinstance(result, BaseException):
            raise result
        return result

    def release(self) -> None:
        """No more timed reads will come, so the worker may end."""
        self._orders.put(False)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self.release()
        if worker := self._worker:
            is_reading = self._is_pending and self._results.empty()
            worker.join(0 if is_reading and not self._interrupt() else 1)
            if worker.is_alive():
                # A generator cannot be closed while it runs, so that waits for its next chunk.
                threading.Thread(
                    target=self._close_after, args=(worker,), name="dsh-policy-close", daemon=True
                ).start()
                return
        self._close()

    def _close_after(self, worker: threading.Thread) -> None:
        worker.join()
        self._close()

    def _interrupt(self) -> bool:
        """Closing a socket does not wake a thread that is reading it, but shutting it down does."""
        extensions = getattr(self._response, "extensions", {})
        # An HTTP/2 connection also carries other requests.
        if extensions.get("http_version") == b"HTTP/2" or "network_stream" not in extensions:
            return False
        if self._response.is_closed:  # Its connection is back in the pool.
            return False
        with suppress(OSError, TypeError):
            connection = extensions["network_stream"].get_extra_info("socket")
            socket.socket.shutdown(connection, socket.SHUT_RDWR)
            return True
        return False

    def _work(self) -> None:
        while self._orders.get():
            try:
                self._results.put(self._read_on())
            except BaseException as error:
                self._results.put(error)

    def _read_on(self) -> C | Gap:
        for chunk in self.chunks:
            with self._absorbing:
                if self._absorb is None:
                    return chunk
                if not self._absorb(chunk):
                    return Gap.PAUSE
        return Gap.END


class AsyncFeed(Generic[C]):
    def __init__(self, chunks: AsyncIterable[C], close: Callable[[], Awaitable[object]]) -> None:
        self.chunks = aiter(chunks)
        self._close = close
        self._pending: asyncio.Future[C | Gap] | None = None
        self._absorb: Callable[[C], bool] | None = None
        self._is_closed = False

    async def read(
        self, timeout_s: float | None, absorb: Callable[[C], bool] | None = None
    ) -> C | Gap:
        import asyncio

        if self._pending is None:
            if timeout_s is None:
                return await anext(self.chunks, Gap.END)
            self._pending = asyncio.ensure_future(self._read_on())
        self._absorb = absorb
        try:
            await asyncio.wait([self._pending], timeout=timeout_s)
        finally:
            self._absorb = None
        if not self._pending.done():
            return Gap.PAUSE
        done, self._pending = self._pending, None
        return done.result()

    async def _read_on(self) -> C | Gap:
        async for chunk in self.chunks:
            if self._absorb is None:
                return chunk
            if not self._absorb(chunk):
                return Gap.PAUSE
        return Gap.END

    def release(self) -> None:
        """Each timed read has its own task, so there is no worker to end."""

    async def close(self) -> None:
        import asyncio

        if not self._is_closed:
            self._is_closed = True
            # A cancelled scope of anyio's cancels every further await, which would skip this.
            await asyncio.shield(self._cancel_and_close())

    async def _cancel_and_close(self) -> None:
        import asyncio

        if self._pending:
            self._pending.cancel()
            await asyncio.gather(self._pending, return_exceptions=True)
        await self._close()
        if isinstance(self.chunks, AsyncGenerator):
            with suppress(RuntimeError):  # Another task is reading, and the close has ended that.
                await self.chunks.aclose()
