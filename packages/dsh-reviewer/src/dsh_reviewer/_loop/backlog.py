"""The reviews that run after their turns have ended.

- Each runs in a worker thread, so it outlives the event loop that asked for it. Only an async
  scorer's calls go back to that loop, whose end waits for them.
- Each is either run or dropped, and a drop is counted and recorded.
- A forked child starts with none, since its parent will finish them.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 - its exit hook must run after ours
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, copy_context

import msgspec

from dsh_reviewer._settings.schema import log
from dsh_reviewer._steps import HOST_LOOP
from dsh_support.drivers import Flow, Step, run, start_in_thread
from dsh_support.forks import reset_after_fork

from .grading import Grade
from .pace import Pace

# An idle worker stays a while, since starting a thread holds the turn until the system has run it.
_LINGER_S = 5.0
_TOO_LATE = Grade("the reviewer closed before its turn; raise drain_timeout_s", failure="dropped")


class QueueCounts(msgspec.Struct, frozen=True, kw_only=True):
    """This process's background reviews."""

    pending: int
    """Waiting, or being scored."""
    finished: int
    """Run to their end, with a score or without."""
    dropped: int
    """Never run, because the queue was full or closing ran out of time."""


class QueuedReview(msgspec.Struct, eq=False):
    review: Callable[[Grade | None], Flow[object]]
    """Given a grade, it records that the review was dropped, and scores nothing."""
    needs_loop: bool
    loop: asyncio.AbstractEventLoop | None = None
    asker: asyncio.Task[object] | None = None
    context: Context = msgspec.field(default_factory=copy_context)
    done: Future[None] = msgspec.field(default_factory=Future)


class Backlog:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.reset()
        if pace.background:
            reset_after_fork(self)
            _backlogs.add(self)

    def reset(self) -> None:
        self._lock = threading.Condition()
        self._waiting: deque[QueuedReview] = deque()
        self._pending: set[QueuedReview] = set()
        self._keepers: set[asyncio.Task[None]] = set()
        self._workers = self._finished = self._dropped = 0
        self._may_linger = False

    def counts(self) -> QueueCounts:
        with self._lock:
            pending = len(self._pending)
            return QueueCounts(pending=pending, finished=self._finished, dropped=self._dropped)

    def add(self, queued: QueuedReview) -> bool:
        """Say whether there was room."""
        with self._lock:
            if len(self._pending) >= self._pace.max_pending or not self._ensure_worker():
                self._dropped += 1
                return False
            self._pending.add(queued)
            self._waiting.append(queued)
            self._may_linger = not _exiting.is_set()
            self._lock.notify()
        if queued.loop and queued.needs_loop:
            keeper = queued.loop.create_task(self._keep_loop_open(queued))
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        return True

    def _ensure_worker(self) -> bool:
        """Start a worker if one more is needed and allowed, and say whether there is any."""
        if self._workers < min(len(self._pending) + 1, self._pace.concurrency):
            with suppress(RuntimeError):  # The system has no thread to give.
                threading.Thread(target=self._work, name="dsh-reviewer", daemon=False).start()
                self._workers += 1
        return self._workers > 0

    def _work(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._waiting or not self._may_linger, _LINGER_S)
                if not self._waiting:
                    self._workers -= 1
                    return
                queued = self._waiting.popleft()
            self._carry_out(queued, None)

    def _carry_out(self, queued: QueuedReview, dropped: Grade | None) -> None:
        try:
            queued.context.run(HOST_LOOP.set, queued.loop)
            queued.context.run(run, queued.review(dropped))
        except BaseException as error:  # A scorer may even raise SystemExit.
            log.warning("A background review ended with %s", type(error).__name__)
        with self._lock:
            self._pending.discard(queued)
            self._finished += dropped is None
            self._dropped += dropped is not None
        queued.done.set_result(None)

    def drain(self) -> None:
        """Wait for the reviews that are pending now."""
        loop = asyncio._get_running_loop()
        with self._lock:
            self._may_linger = False
            self._lock.notify_all()
            # Blocking a loop would only starve the reviews that need it. Its end waits for them.
            reviews = [e for e in self._pending if not (loop and e.loop is loop and e.needs_loop)]
        # A framework's `run_sync` leaves its loop stopped, with the scorer's call under way.
        for idle in {e.loop for e in reviews if e.loop and not e.loop.is_running() and not loop}:
            if not idle.is_closed():
                idle.run_until_complete(self._await(reviews))
        self._wait(reviews)

    async def adrain(self) -> None:
        if self._workers:
            await asyncio.wrap_future(start_in_thread(self.drain))

    async def await_own(self) -> None:
        """Wait for the reviews that this task has queued."""
        with self._lock:
            own = [each.done for each in self._pending if each.asker is asyncio.current_task()]
        for done in own:
            await asyncio.wait([asyncio.wrap_future(done)])

    async def _keep_loop_open(self, queued: QueuedReview) -> None:
        try:
            await asyncio.wait([asyncio.wrap_future(queued.done)])
        except asyncio.CancelledError:
            # `asyncio.run` is ending, and waits for the tasks that it has cancelled.
            await self._await([queued])
            raise

    async def _await(self, reviews: Collection[QueuedReview]) -> None:
        endings = [asyncio.wrap_future(queued.done) for queued in reviews]
        await asyncio.wait(endings, timeout=self._pace.drain_timeout_s)
        self._drop_waiting(reviews)
        await asyncio.wait(endings)

    def _wait(self, reviews: Collection[QueuedReview]) -> None:
        endings = [queued.done for queued in reviews]
        try:
            wait(endings, self._pace.drain_timeout_s)
        finally:  # Also on Ctrl-C, or the workers would keep the process alive.
            self._drop_waiting(reviews)
        wait(endings)  # Those under way end within `timeout_ms`.

    def _drop_waiting(self, reviews: Collection[QueuedReview]) -> None:
        with self._lock:
            late = set(reviews).intersection(self._waiting)
            self._waiting = deque(each for each in self._waiting if each not in late)
        for queued in late:
            self._carry_out(queued, _TOO_LATE)


class Enqueue(Step[bool]):
    """Hands a review over without waiting, and gives whether there was room for it."""

    backlog: Backlog
    queued: QueuedReview

    def run(self) -> bool:
        return self.backlog.add(self.queued)

    async def arun(self) -> bool:
        self.queued.loop, self.queued.asker = asyncio.get_running_loop(), asyncio.current_task()
        return self.run()


_backlogs: weakref.WeakSet[Backlog] = weakref.WeakSet()
_exiting = threading.Event()


def _drain_all() -> None:
    _exiting.set()
    for backlog in list(_backlogs):
        backlog.drain()


# Not `atexit`, which runs once threads are joined and executors closed, and not at all in a
# `multiprocessing` child. This is the hook that `concurrent.futures` uses.
threading._register_atexit(_drain_all)  # type: ignore[attr-defined]
