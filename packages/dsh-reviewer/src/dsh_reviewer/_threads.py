"""The threads in which scorers and checks run, so that a review can leave one that hangs.

Python cannot end a thread. `ThreadPoolExecutor` would wait for a hung one when the program exits,
and would queue healthy calls behind hung ones.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from dsh_support.forks import reset_after_fork

T = TypeVar("T")
_Work: TypeAlias = tuple[Callable[[], object], Future[Any]]

MAX_STUCK_CALLS = 32
# Starting a thread takes longer than all the rest of a review, so an idle one stays a moment.
_LINGER_S = 1.0


class StuckError(TimeoutError):
    """So many calls to a function have hung that no more threads are given to it."""


class _Threads:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._work: SimpleQueue[_Work] = SimpleQueue()
        self._idle = 0
        self._stuck: Counter[Hashable] = Counter()

    @contextmanager
    def calling(self, call: Callable[[], T], source: Hashable) -> Iterator[Future[T]]:
        """Start a call at once. If it outlasts the block, it counts as stuck against `source`."""
        if (stuck := self._stuck[source]) >= MAX_STUCK_CALLS:
            raise StuckError(
                f"{stuck} earlier calls have timed out and are still running; give the waits in "
                "your functions a timeout"
            )
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._serve, name="dsh-reviewer-call", daemon=True).start()
            self._work.put((partial(copy_context().run, call), outcome))
        try:
            yield outcome
        finally:
            if not outcome.done():
                self._count_stuck(source, 1)
                outcome.add_done_callback(lambda _: self._count_stuck(source, -1))

    def _count_stuck(self, source: Hashable, change: int) -> None:
        with self._lock:
            self._stuck[source] += change

    def _serve(self) -> None:
        while True:
            try:
                self._carry_out(*self._work.get(timeout=_LINGER_S))
            except Empty:
                with self._lock:
                    if self._idle:  # Otherwise a caller has just counted on this thread.
                        self._idle -= 1
                        return

    def _carry_out(self, call: Callable[[], object], outcome: Future[Any]) -> None:
        try:
            finish = partial(outcome.set_result, call())
        except BaseException as error:
            finish = partial(outcome.set_exception, error)
        with self._lock:  # Before the caller wakes, so that its next call finds this thread idle.
            self._idle += 1
        finish()


THREADS = _Threads()
