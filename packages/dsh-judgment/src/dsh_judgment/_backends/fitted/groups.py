"""Answering the requests that are waiting as one group, which takes far less CPU for each."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from dsh_support.forks import reset_after_fork

T = TypeVar("T")
R = TypeVar("R")

_LARGEST_GROUP = 256


class Groups(Generic[T, R]):
    """Safe across threads and forks. Its thread lives only while there is work."""

    def __init__(self, answer_all: Callable[[Sequence[T]], Sequence[R]]) -> None:
        self._answer_all = answer_all
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[tuple[T, Future[R]]] = []
        self.is_working = False

    def submit(self, item: T) -> Future[R]:
        """An item whose future is cancelled in time is never worked on."""
        future = Future[R]()
        with self._lock:
            self._waiting.append((item, future))
            if not self.is_working:
                threading.Thread(target=self._work, name="dsh-judgment", daemon=False).start()
                self.is_working = True
        return future

    def _work(self) -> None:
        while taken := self._take():
            group = [each for each in taken if each[1].set_running_or_notify_cancel()]
            if not group:
                continue
            try:
                results = self._answer_all([item for item, _ in group])
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(group, results, strict=True):
                    future.set_result(result)

    def _take(self) -> list[tuple[T, Future[R]]]:
        with self._lock:
            taken = self._waiting[:_LARGEST_GROUP]
            del self._waiting[:_LARGEST_GROUP]
            self.is_working = bool(taken)
            return taken
