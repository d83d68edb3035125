"""Answering a request from a folder that `fit` wrote."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from dsh_judgment._backends.local.workers import Deadline, Workers
from dsh_judgment._backends.seam import Claimed, Request
from dsh_judgment._config.fitted import MANIFEST
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import not_configured
from dsh_support.forks import reset_after_fork
from dsh_support.vendors.usage import Spent

from .encoder import Encoder, Reading
from .folder import load
from .model import NO_ANSWER, Head, Model
from .shift import ShiftDetector
from .windows import WHOLE_TOKENS, state_text

_LARGEST_GROUP = 256
"""The asks that are waiting are answered as one group, which takes far less CPU for each."""
_LONGEST_GROUPED = 2000
"""In characters. A longer state is read on its own, so that it holds up no other."""


class _Body(msgspec.Struct):
    state: object


_decode_state = msgspec.json.Decoder(_Body).decode


class _Ask(NamedTuple):
    text: str
    heads: dict[str, Head]
    deadline: Deadline


class _Loaded:
    def __init__(self, name: str, model: Model, encoder: Encoder) -> None:
        self.name = name
        self.model = model
        self.encoder = encoder
        familiarity = model.familiarity
        self.detector = ShiftDetector(name, familiarity) if familiarity.percentiles else None
        self.groups = Workers(self.answer_all, together=_LARGEST_GROUP)
        self._last: tuple[object, dict[str, Head]] = (None, {})

    def prepare(self, request: Request) -> _Ask:
        """Raises `JudgmentError` for a question or a state that this judge cannot take."""
        checked, heads = self._last
        # A batch that is asked again keeps its checked questions, so they are matched once.
        if checked is not request.batch.checked:
            heads = self.model.heads_for(request.batch.checked)
            self._last = request.batch.checked, heads
        text = self.model.columns.text_of(_state_of(request))
        return _Ask(text, heads, Deadline.starting_now(request))

    def answer_all(self, asks: Sequence[_Ask]) -> list[Claimed]:
        # One ask's deadline must not end the others of its group.
        deadline = asks[0].deadline if len(asks) == 1 else None
        embed = partial(self.encoder.network.embed, deadline=deadline)
        texts = [ask.text for ask in asks]
        readings = self.encoder.read(texts, embed, self.model.most_tokens or WHOLE_TOKENS)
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

    def answer(self, request: Request) -> Claimed:
        loaded = self._load(request.settings)
        if request.is_probe:
            # Its question was never fitted. Reading its state shows that all is loaded.
            [reading] = loaded.encoder.read([state_text(_state_of(request))])
            abstentions = dict.fromkeys(request.batch.checked, NO_ANSWER)
            return Claimed(abstentions, loaded.name, _spent(reading))
        ask = loaded.prepare(request)
        if len(ask.text) > _LONGEST_GROUPED:
            return loaded.answer_all([ask])[0]
        return loaded.groups.finish(ask, ask.deadline)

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
            raise not_configured(
                f"the encoder {encoder.source!r} is not the one that {folder} was fitted with; "
                f"set `encoder` in its {MANIFEST} to a folder with that one, or fit again"
            )
        return encoder
