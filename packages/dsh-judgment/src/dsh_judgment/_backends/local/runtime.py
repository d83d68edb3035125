"""Running prompts through CTranslate2, within a deadline."""

import ctypes
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2  # type: ignore[import-untyped]
import msgspec
import numpy as np
from numpy.typing import NDArray

from dsh_judgment._errors import not_configured
from dsh_support.forks import reset_after_fork

from .labels import END

Logits = NDArray[np.float64]

_BATCH_TOKENS = 1024
"""Short prompts run faster together. Larger batches gain nothing and delay other callers."""
WORKERS = min(4, os.cpu_count() or 1)
_POLL_S = 0.002


class Prompt(NamedTuple):
    state: Sequence[str]
    """Tokens, shared by all the prompts of a request."""
    question: Sequence[str]
    labels: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.state) + len(self.question) + 1


class Deadline(NamedTuple):
    at: float
    """On the monotonic clock."""
    abandoned: threading.Event | None
    """Set when nobody waits for the answer any more."""

    def left_s(self) -> float:
        if self.abandoned is not None and self.abandoned.is_set():
            return 0
        return max(0, self.at - time.monotonic())


class Runtime:
    """One loaded model. Its workers are CTranslate2's own threads, and share the weights."""

    def __init__(self, folder: Path) -> None:
        try:
            # One thread a batch. OpenMP's threads spin for each other, which is many times
            # slower on a busy machine, and they hang a forked child.
            self._translator = ctranslate2.Translator(
                str(folder), inter_threads=WORKERS, intra_threads=1
            )
            reset_after_fork(self)
            spoken = msgspec.json.decode((folder / "target_vocabulary.json").read_bytes())
        except (RuntimeError, ValueError, OSError) as error:
            raise damaged(folder, error) from error
        self._columns = {label: column for column, label in enumerate(spoken)}
        self._turn = threading.Lock()

    def reset(self) -> None:
        # A forked child lacks the translator's threads, and freeing it would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._translator))

    def run(self, prompts: Sequence[Prompt], deadline: Deadline) -> list[Logits]:
        """Each prompt's logits, by label. Raises `TimeoutError`."""
        # A job is not safe across threads, so only the call that started it looks at it.
        jobs: dict[int, Any] = {}
        for batch in _batches(prompts):
            started = self._start([prompts[index] for index in batch], deadline)
            jobs.update(zip(batch, started, strict=True))
        found = []
        for index, prompt in enumerate(prompts):
            _wait_until(jobs[index].done, deadline)
            row = np.array(jobs[index].result().logits[0][0], dtype=np.float64).ravel()
            found.append(row[[self._columns[label] for label in prompt.labels]])
        return found

    def _start(self, batch: Sequence[Prompt], deadline: Deadline) -> Any:
        if not self._turn.acquire(timeout=deadline.left_s()):
            raise TimeoutError
        try:
            # A batch cannot be recalled, so none is queued: a timeout leaves no backlog.
            _wait_until(lambda: self._translator.num_active_batches < WORKERS, deadline)
            return self._translator.translate_batch(
                [[*prompt.state, *prompt.question, END] for prompt in batch],
                asynchronous=True,
                beam_size=1,
                max_input_length=0,  # the default cuts silently
                max_decoding_length=1,
                return_logits_vocab=True,
            )
        finally:
            self._turn.release()


def _wait_until(condition: Callable[[], bool], deadline: Deadline) -> None:
    while deadline.left_s():
        if condition():
            return
        time.sleep(_POLL_S)
    raise TimeoutError


def _batches(prompts: Sequence[Prompt]) -> Iterator[list[int]]:
    """Indexes of prompts of equal size.

    Padding changes the rounding, which int8 magnifies: an answer would move by a few points
    with the other questions of its request.
    """
    by_size: dict[int, list[int]] = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_size[prompt.size].append(index)
    for size, indexes in by_size.items():
        step = max(1, _BATCH_TOKENS // size)
        for start in range(0, len(indexes), step):
            yield indexes[start : start + step]


def damaged(folder: Path, cause: Exception) -> Exception:
    return not_configured(
        f"the converted model in {folder} cannot be loaded ({cause}); "
        "delete that folder to have it converted again"
    )
