"""Running windows through CTranslate2, together with those that other threads are waiting for.

A batch holds windows of one size only. Padding changes the rounding, which int8 magnifies; without
it a window's vector is the same, bit for bit, alone or beside any others.
"""

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2  # type: ignore[import-untyped]
import numpy as np

from dsh_judgment._backends.local.runtime import WORKERS, Deadline, damaged
from dsh_support.forks import reset_after_fork

from .arrays import Floats, unit
from .windows import Ids

_BATCH_TOKENS = 512


class _Job(NamedTuple):
    windows: list[Ids]
    vectors: Future[Floats]


class Network:
    """Safe across threads and forks. Its own threads live only while there is work."""

    def __init__(self, folder: Path, pooling: str) -> None:
        self._folder = folder
        self._pooling = pooling
        self._encoder: Any = None
        self.reset()
        self._load()
        reset_after_fork(self)

    def reset(self) -> None:
        # A forked child lacks the encoder's threads, and freeing it would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._encoder))
        self._encoder = None
        self._lock = threading.Lock()
        self._waiting: dict[int, deque[_Job]] = {}
        """By the size of their windows. The sizes take turns."""
        self._workers = 0

    def embed(
        self, windows: Iterable[Ids], deadline: Deadline | None
    ) -> Iterator[Iterable[tuple[Ids, Floats]]]:
        """Each window with its unit vector, a batch at a time. Raises `TimeoutError`."""
        self._load()
        started = deque[_Job]()

        def finish_oldest() -> Iterable[tuple[Ids, Floats]]:
            job = started.popleft()
            return zip(job.windows, job.vectors.result(deadline and deadline.left_s()), strict=True)

        for batch in _batches(windows):
            # Only a few at a time, so that a long text holds up nobody and leaves no backlog.
            if len(started) > WORKERS:
                yield finish_oldest()
            if deadline and not deadline.left_s():
                raise TimeoutError
            started.append(self._start(batch))
        while started:
            yield finish_oldest()

    def _start(self, batch: list[Ids]) -> _Job:
        job = _Job(batch, Future())
        with self._lock:
            self._waiting.setdefault(len(batch[0]), deque()).append(job)
            if self._workers < WORKERS:
                threading.Thread(target=self._work, name="dsh-judgment", daemon=False).start()
                self._workers += 1
        return job

    def _work(self) -> None:
        while jobs := self._take():
            try:
                vectors = self._run([ids for job in jobs for ids in job.windows])
            except Exception as error:
                for job in jobs:
                    job.vectors.set_exception(error)
            else:
                for job in jobs:
                    job.vectors.set_result(vectors[: len(job.windows)])
                    vectors = vectors[len(job.windows) :]

    def _take(self) -> list[_Job]:
        """The jobs of the next batch. A worker that gets none has been counted out."""
        with self._lock:
            if not self._waiting:
                self._workers -= 1
                return []
            size = next(iter(self._waiting))
            queue, jobs, tokens = self._waiting.pop(size), [], 0
            while queue and tokens < _BATCH_TOKENS:
                jobs.append(queue.popleft())
                tokens += size * len(jobs[-1].windows)
            if queue:
                self._waiting[size] = queue
            return jobs

    def _run(self, batch: list[Ids]) -> Floats:
        output = self._encoder.forward_batch([list(ids) for ids in batch])
        states = np.asarray(output.last_hidden_state)
        return unit(states.mean(axis=1) if self._pooling == "mean" else states[:, 0])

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


def _batches(windows: Iterable[Ids]) -> Iterator[list[Ids]]:
    by_size: dict[int, list[Ids]] = defaultdict(list)
    for ids in windows:
        by_size[len(ids)].append(ids)
    for size, alike in by_size.items():
        step = max(1, _BATCH_TOKENS // size)
        for start in range(0, len(alike), step):
            yield alike[start : start + step]
