"""Answering a request from a folder that `fit` wrote."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import msgspec

from dsh_judgment._backends.local.runtime import Deadline
from dsh_judgment._backends.seam import Claimed, Request
from dsh_judgment._config.fitted import MANIFEST
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_support.forks import reset_after_fork
from dsh_support.vendors.usage import Spent

from .encoder import Encoder, Reading
from .folder import load
from .groups import Groups
from .model import NO_ANSWER, Head, Model
from .shift import ShiftDetector
from .windows import WHOLE_TOKENS, state_text

_LONGEST_GROUPED = 2000
"""In characters. A longer state is read on its own, so that it holds up no other."""


class _Body(msgspec.Struct):
    state: object


_decode_state = msgspec.json.Decoder(_Body).decode


class _Ask(NamedTuple):
    text: str
    heads: dict[str, Head]


class _Loaded:
    def __init__(self, name: str, model: Model, encoder: Encoder) -> None:
        self.name = name
        self.model = model
        self.encoder = encoder
        familiarity = model.familiarity
        self.detector = ShiftDetector(name, familiarity) if familiarity.percentiles else None
        self.groups = Groups(self.answer_all)
        self._last: tuple[object, dict[str, Head]] = (None, {})

    def prepare(self, request: Request) -> _Ask:
        """Raises `JudgmentError` for a question or a state that this judge cannot take."""
        checked, heads = self._last
        # A batch that is asked again keeps its checked questions, so they are matched once.
        if checked is not request.batch.checked:
            heads = self.model.heads_for(request.batch.checked)
            self._last = request.batch.checked, heads
        return _Ask(self.model.columns.text_of(_state_of(request)), heads)

    def answer_all(self, asks: Sequence[_Ask], deadline: Deadline | None = None) -> list[Claimed]:
        whole_tokens = self.model.most_tokens or WHOLE_TOKENS
        texts = [ask.text for ask in asks]
        readings = self.encoder.read(texts, deadline=deadline, whole_tokens=whole_tokens)
        found = self.model.predict([(r, ask.heads) for r, ask in zip(readings, asks, strict=True)])
        answers = []
        for text, reading, (claims, nearest) in zip(texts, readings, found, strict=True):
            detector = self.detector if text else None
            shifted = detector.observe(reading.vectors, nearest) if detector else None
            answers.append(Claimed(claims, self.name, _spent(reading), shifted=shifted))
        return answers


def _state_of(request: Request) -> object:
    """From the body, since the caller may have edited its own state while the model loaded."""
    return _decode_state(request.body).state


def _spent(reading: Reading) -> Spent:
    return Spent(reading.tokens, 0, 0.0)


class FittedBackend:
    """Loads each folder on first use and after a new fit. Safe across threads and after a fork."""

    def __init__(self) -> None:
        self._loaded: dict[str, _Loaded] = {}
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._loading = threading.Lock()
        self._alone = threading.Lock()

    def answer(self, request: Request) -> Claimed:
        loaded = self._load(request.settings)
        deadline = Deadline(time.monotonic() + request.timeout_s, request.abandoned)
        if request.is_probe:
            # Its question was never fitted. Reading its state shows that all is loaded.
            [reading] = loaded.encoder.read([state_text(_state_of(request))], deadline=deadline)
            abstentions = dict.fromkeys(request.batch.checked, NO_ANSWER)
            return Claimed(abstentions, loaded.name, _spent(reading))
        ask = loaded.prepare(request)
        if len(ask.text) > _LONGEST_GROUPED:
            return loaded.answer_all([ask], deadline)[0]
        # With nothing to share the work with, handing it to a thread would only add to the wait.
        if not loaded.groups.is_working and self._alone.acquire(blocking=False):
            try:
                return loaded.answer_all([ask], deadline)[0]
            finally:
                self._alone.release()
        future = loaded.groups.submit(ask)
        try:
            return future.result(deadline.left_s())
        finally:
            future.cancel()

    def submit(self, request: Request) -> Future[Claimed] | None:
        """Start on a request without blocking. None if only `answer` can take it."""
        loaded = self._loaded.get(request.settings.folder)
        if loaded is None or loaded.name != request.settings.model or request.is_probe:
            return None
        ask = loaded.prepare(request)
        return loaded.groups.submit(ask) if len(ask.text) <= _LONGEST_GROUPED else None

    def close(self) -> None:
        self._loaded = {}

    def _load(self, settings: Settings) -> _Loaded:
        folder = settings.folder
        with self._loading:
            loaded = self._loaded.get(folder)
            if loaded is None or loaded.name != settings.model:
                name, model = load(Path(folder))
                loaded = self._loaded[folder] = _Loaded(name, model, self._encoder(model, folder))
            return loaded

    def _encoder(self, model: Model, folder: str) -> Encoder:
        for loaded in self._loaded.values():
            if loaded.encoder.usage == model.usage:
                return loaded.encoder
        is_pinned = model.revision and not Path(model.encoder).expanduser().is_dir()
        source = f"{model.encoder}@{model.revision}" if is_pinned else model.encoder
        encoder = Encoder(source, model.usage.prefix)
        if encoder.usage != model.usage:
            raise failure(
                "not-configured",
                "resolve",
                f"the encoder {encoder.source!r} is not the one that {folder} was fitted with; "
                f"set `encoder` in its {MANIFEST} to a folder with that one, or fit again",
            )
        return encoder
