"""Sharing work among a few threads, within a deadline."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, NamedTuple, Self, TypeVar

from dsh_judgment._backends.seam import Request
from dsh_support.forks import reset_after_fork

T = TypeVar("T")
R = TypeVar("R")


class Deadline(NamedTuple):
    at: float
    """On the monotonic clock."""
    abandoned: threading.Event | None
    """Set when nobody waits for the answer any more."""

    @classmethod
    def starting_now(cls, request: Request) -> Self:
        return cls(time.monotonic() + request.timeout_s, request.abandoned)

    def left_s(self) -> float:
        if self.abandoned is not None and self.abandoned.is_set():
            return 0
        return max(0, self.at - time.monotonic())


class Workers(Generic[T, R]):
    """Up to `threads` threads, each of which gives `work` up to `together` waiting items.

    Unlike those of a `ThreadPoolExecutor`, they live only while there is work, and still take work
    after the main thread has ended. Safe across threads and forks.
    """

    def __init__(
        self, work: Callable[[Sequence[T]], Sequence[R]], *, threads: int = 1, together: int = 1
    ) -> None:
        self._work = work
        self._threads = threads
        self._together = together
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._alone = threading.Lock()
        self._waiting: list[tuple[T, Future[R]]] = []
        self._running = 0

    def submit(self, item: T) -> Future[R]:
        """An item whose future is cancelled in time is never worked on."""
        future = Future[R]()
        with self._lock:
            self._waiting.append((item, future))
            if self._running < self._threads:
                threading.Thread(target=self._serve, name="dsh-judgment", daemon=False).start()
                self._running += 1
        return future

    def finish(self, item: T, deadline: Deadline | None) -> R:
        """The result of an item that takes little time. Raises `TimeoutError`."""
        # With nothing else to do, starting a thread would only add to the wait.
        if not self._running and self._alone.acquire(blocking=False):
            try:
                return self._work([item])[0]
            finally:
                self._alone.release()
        future = self.submit(item)
        try:
            return future.result(deadline and deadline.left_s())
        finally:
            future.cancel()

    def _serve(self) -> None:
        while taken := self._take():
            group = [each for each in taken if each[1].set_running_or_notify_cancel()]
            if not group:
                continue
            try:
                results = self._work([item for item, _ in group])
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    future.set_result(result)

    def _take(self) -> list[tuple[T, Future[R]]]:
        """A thread that gets nothing has been counted out."""
        with self._lock:
            taken = self._waiting[: self._together]
            del self._waiting[: self._together]
            if not taken:
                self._running -= 1
            return taken
