"""Running windows through CTranslate2, in batches and on several cores.

Padding changes the rounding, which int8 magnifies. So a window is padded to a width that depends
on its own size alone, and its vector is the same, bit for bit, alone or beside any others.
"""

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2  # type: ignore[import-untyped]
import numpy as np

from dsh_judgment._backends.local.runtime import WORKERS, Deadline, damaged
from dsh_support.forks import reset_after_fork

from .arrays import Floats, unit
from .conversion import Directions
from .windows import Ids

_BATCH_TOKENS = 512
_LONG_TOKENS = 1024


class _Job(NamedTuple):
    width: int
    windows: list[Ids]
    vectors: Future[Floats]


class Network:
    """Safe across threads and forks. Its own threads live only while there is work."""

    def __init__(self, folder: Path, usage: Directions) -> None:
        self._folder = folder
        self._usage = usage
        self._encoder: Any = None
        self.reset()
        self._load()
        reset_after_fork(self)

    def reset(self) -> None:
        # A forked child lacks the encoder's threads, and freeing it would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._encoder))
        self._encoder = None
        self._lock = threading.Lock()
        self._waiting = deque[_Job]()
        self._workers = 0
        self._unqueued = threading.Lock()
        self._long_turns = threading.Semaphore(WORKERS)

    def embed(
        self, windows: Collection[Ids], deadline: Deadline | None
    ) -> Iterator[dict[Ids, Floats]]:
        """Each window with its unit vector, a batch at a time. Raises `TimeoutError`."""
        self._load()
        # For one window, starting a worker would only add to the wait.
        if len(windows) == 1 and not self._workers and self._unqueued.acquire(blocking=False):
            try:
                [job] = self._jobs(windows)
                vectors = self._run(job.width, job.windows)
            finally:
                self._unqueued.release()
            yield dict(zip(job.windows, vectors, strict=True))
            return
        if sum(map(len, windows)) <= _LONG_TOKENS:
            yield from self._embed(windows, deadline)
            return
        # Many long texts that shared the cores evenly would all time out, each nearly done.
        if not self._long_turns.acquire(timeout=deadline and deadline.left_s()):
            raise TimeoutError
        try:
            yield from self._embed(windows, deadline)
        finally:
            self._long_turns.release()

    def _embed(
        self, windows: Iterable[Ids], deadline: Deadline | None
    ) -> Iterator[dict[Ids, Floats]]:
        started = deque[_Job]()

        def finish_oldest() -> dict[Ids, Floats]:
            job = started.popleft()
            vectors = job.vectors.result(deadline and deadline.left_s())
            return dict(zip(job.windows, vectors, strict=True))

        for job in self._jobs(windows):
            # Only a few at a time, so that a long text holds up nobody and leaves no backlog.
            if len(started) > WORKERS:
                yield finish_oldest()
            if deadline and not deadline.left_s():
                raise TimeoutError
            self._start(job)
            started.append(job)
        while started:
            yield finish_oldest()

    def _jobs(self, windows: Iterable[Ids]) -> Iterator[_Job]:
        by_width: dict[int, list[Ids]] = defaultdict(list)
        for ids in windows:
            by_width[self._width(len(ids))].append(ids)
        for width, alike in by_width.items():
            step = max(1, _BATCH_TOKENS // width)
            for start in range(0, len(alike), step):
                yield _Job(width, alike[start : start + step], Future())

    def _width(self, size: int) -> int:
        """8, 16, 24, 32, 48, 64, 96 and so on: long windows are rarer, so more share a width."""
        step = max(8, 2 ** (size - 1).bit_length() // 4)
        return max(size, min(size + -size % step, self._usage.max_tokens))

    def _start(self, job: _Job) -> None:
        with self._lock:
            self._waiting.append(job)
            if self._workers < WORKERS:
                threading.Thread(target=self._work, name="dsh-judgment", daemon=False).start()
                self._workers += 1

    def _work(self) -> None:
        while job := self._take():
            try:
                job.vectors.set_result(self._run(job.width, job.windows))
            except Exception as error:
                job.vectors.set_exception(error)

    def _take(self) -> _Job | None:
        """A worker that gets no job has been counted out."""
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._workers -= 1
            return None

    def _run(self, width: int, batch: list[Ids]) -> Floats:
        padded = np.array([ids + (0,) * (width - len(ids)) for ids in batch], dtype=np.int32)
        sizes = np.array([len(ids) for ids in batch], dtype=np.int32)
        view = ctranslate2.StorageView.from_array
        output = self._encoder.forward_batch(view(padded), view(sizes))
        states = np.asarray(output.last_hidden_state)
        pooled = sizes if self._usage.pooling == "mean" else np.ones_like(sizes)
        return unit(np.array([row[:n].sum(axis=0) for row, n in zip(states, pooled, strict=True)]))

    def _load(self) -> None:
        with self._lock:
            if self._encoder is None:
                try:
                    # One thread a batch: OpenMP's threads spin on a busy machine and hang a fork.
                    self._encoder = ctranslate2.Encoder(
                        str(self._folder), inter_threads=WORKERS, intra_threads=1
                    )
                except (RuntimeError, ValueError, OSError) as error:
                    raise damaged(self._folder, error) from error
