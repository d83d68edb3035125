"""Running a converted model on CTranslate2, in batches and on several cores.

Padding changes the rounding, which int8 magnifies. So an input is padded to a width that depends
on its own size alone, and its output is the same, bit for bit, alone or beside any others.
"""

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import NDArray
from tokenizers import Tokenizer

from dsh_judgment._errors import not_configured
from dsh_support.forks import reset_after_fork

from .workers import Deadline, Workers

T = TypeVar("T")
Outputs: TypeAlias = dict[int, NDArray[Any]]
"""Those of one batch, by the positions of their inputs."""
_Job: TypeAlias = Callable[[], Outputs]

WORKERS = min(4, os.cpu_count() or 1)


class Runtime(ABC, Generic[T]):
    """One model, which `kind`, a class of CTranslate2, loads. Safe across threads and forks."""

    def __init__(self, folder: Path, kind: Any, batch_tokens: int) -> None:
        self._folder = folder
        self._kind = kind
        self._batch_tokens = batch_tokens
        self._workers = Workers[_Job, Outputs](_call_each, threads=WORKERS)
        self._model: Any = None
        self.reset()
        self._load()
        reset_after_fork(self)

    def reset(self) -> None:
        # A forked child lacks the model's threads, and freeing it would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._model))
        self._model = None
        self._loading = threading.Lock()

    @abstractmethod
    def _width(self, item: T) -> int:
        """The number of tokens that an input is padded to."""

    @abstractmethod
    def _run(self, batch: Sequence[T]) -> Iterable[NDArray[Any]]:
        """The outputs for inputs of one width."""

    def _outputs(self, inputs: Sequence[T], deadline: Deadline | None) -> Iterator[Outputs]:
        """Raises `TimeoutError`."""
        started = deque[Future[Outputs]]()
        for job in self._jobs(inputs, deadline):
            # Only a few at a time, so that a long request holds up nobody.
            if len(started) > WORKERS:
                yield started.popleft().result(deadline and deadline.left_s())
            started.append(self._workers.submit(job))
        for future in started:
            yield future.result(deadline and deadline.left_s())

    def _jobs(self, inputs: Sequence[T], deadline: Deadline | None) -> Iterator[_Job]:
        def run(places: Sequence[int]) -> Outputs:
            if deadline and not deadline.left_s():  # So a timeout leaves no backlog.
                raise TimeoutError
            return dict(zip(places, self._run([inputs[place] for place in places]), strict=True))

        self._load()
        by_width = defaultdict(list)
        for place, item in enumerate(inputs):
            by_width[self._width(item)].append(place)
        for width, places in by_width.items():
            step = max(1, self._batch_tokens // width)
            for start in range(0, len(places), step):
                yield partial(run, places[start : start + step])

    def _load(self) -> None:
        with self._loading:
            if self._model is None:
                # One thread a batch: OpenMP's threads spin on a busy machine and hang a fork.
                with loading(self._folder):
                    self._model = self._kind(
                        str(self._folder), inter_threads=WORKERS, intra_threads=1
                    )


def _call_each(jobs: Sequence[_Job]) -> list[Outputs]:
    return [job() for job in jobs]


def load_tokenizer(folder: Path) -> Any:
    with loading(folder):
        tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # tokenizers 1.x must compile, and transformers still holds its users at 0.x.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Raise `JudgmentError` for a damaged file of a converted model."""
    try:
        yield
    except Exception as error:  # tokenizers raises nothing narrower
        raise not_configured(
            f"the converted model in {folder} cannot be loaded ({error}); "
            "delete that folder to have it converted again"
        ) from error
