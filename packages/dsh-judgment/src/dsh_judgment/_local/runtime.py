"""Running prompts through CTranslate2, within a deadline."""

import ctypes
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2  # type: ignore[import-untyped]
import msgspec
import numpy as np
from numpy.typing import NDArray

from dsh_support.forks import reset_after_fork

from .._errors import failure
from .labels import END

Logits = NDArray[np.float64]

_BATCH_TOKENS = 1024
"""Short prompts run twice as fast together. Larger batches gain nothing and delay other callers."""
_POLL_S = 0.002


class Prompt(NamedTuple):
    state: Sequence[str]
    """Tokens, shared by all the prompts of a request."""
    question: Sequence[str]
    labels: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.state) + len(self.question) + 1


class Runtime:
    """One loaded model. It runs one batch at a time, on threads of CTranslate2's own."""

    def __init__(self, folder: Path) -> None:
        try:
            self._translator = _load_translator(folder)
            reset_after_fork(self)
            spoken = msgspec.json.decode((folder / "target_vocabulary.json").read_bytes())
        except (RuntimeError, ValueError, OSError) as error:
            raise damaged(folder, error) from error
        self._columns = {label: column for column, label in enumerate(spoken)}
        self._turn = threading.Lock()
        self._running: list[Any] = []

    def reset(self) -> None:
        # A forked child lacks the translator's threads, and freeing it would wait for them forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._translator))

    def run(self, batch: Sequence[Prompt], deadline: float) -> list[Logits]:
        """Each prompt's logits, by label. Raises `TimeoutError`."""
        if not self._turn.acquire(timeout=max(0, deadline - time.monotonic())):
            raise TimeoutError
        try:
            # A batch cannot be stopped, so one that timed out may still be running.
            self._wait(deadline)
            running = self._running = self._translator.translate_batch(
                [[*prompt.state, *prompt.question, END] for prompt in batch],
                asynchronous=True,
                beam_size=1,
                max_input_length=0,  # the default cuts silently
                max_decoding_length=1,
                return_logits_vocab=True,
            )
            self._wait(deadline)
        finally:
            self._turn.release()
        rows = (np.array(job.result().logits[0][0], dtype=np.float64).ravel() for job in running)
        return [
            row[[self._columns[label] for label in prompt.labels]]
            for row, prompt in zip(rows, batch, strict=True)
        ]

    def _wait(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            if all(job.done() for job in self._running):
                return
            time.sleep(_POLL_S)
        raise TimeoutError


def _load_translator(folder: Path) -> Any:
    """Loading ties OpenMP workers to its thread, and that thread would hang in a forked child."""
    loaded: Future[Any] = Future()

    def load() -> None:
        try:
            loaded.set_result(ctranslate2.Translator(str(folder)))
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name="dsh-judgment-load").start()
    return loaded.result()


class Session:
    """One request's use of a model: its deadline and its token counts."""

    def __init__(self, runtime: Runtime, deadline: float) -> None:
        self._runtime = runtime
        self._deadline = deadline
        self.input_tokens = 0
        self.output_tokens = 0

    def label_logits(self, prompts: Sequence[Prompt]) -> list[Logits]:
        self.input_tokens += sum(prompt.size for prompt in prompts)
        self.output_tokens += len(prompts)
        return [row for b in batches(prompts) for row in self._runtime.run(b, self._deadline)]


def batches(prompts: Sequence[Prompt]) -> Iterator[list[Prompt]]:
    batch: list[Prompt] = []
    longest = 0
    for prompt in prompts:
        longest = max(longest, prompt.size)
        if batch and longest * (len(batch) + 1) > _BATCH_TOKENS:
            yield batch
            batch, longest = [], prompt.size
        batch.append(prompt)
    yield batch


def damaged(folder: Path, cause: Exception) -> Exception:
    return failure(
        "not-configured",
        "resolve",
        f"the converted model in {folder} cannot be loaded ({cause}); "
        "delete that folder to have it converted again",
    )
