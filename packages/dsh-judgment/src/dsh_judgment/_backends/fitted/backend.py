"""Answering a request from a folder that `fit` wrote."""

import threading
import time
from pathlib import Path

import msgspec

from dsh_judgment._answers.results import Abstain
from dsh_judgment._backends.local.runtime import Deadline
from dsh_judgment._backends.seam import Claimed, Request
from dsh_judgment._config.fitted import MANIFEST
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import Batch
from dsh_support.forks import reset_after_fork
from dsh_support.vendors.usage import Spent

from .encoder import Encoder
from .folder import load
from .model import Head, Model
from .windows import state_text


class _Loaded:
    def __init__(self, name: str, model: Model, encoder: Encoder) -> None:
        self.name = name
        self.model = model
        self.encoder = encoder
        self._last: tuple[object, dict[str, Head]] = (None, {})

    def heads_for(self, batch: Batch) -> dict[str, Head]:
        """A batch that is asked again keeps its checked questions, so they are matched once."""
        checked, heads = self._last
        if checked is not batch.checked:
            heads = self.model.heads_for(batch.checked)
            self._last = batch.checked, heads
        return heads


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
        deadline = Deadline(time.monotonic() + request.timeout_s, request.abandoned)
        # A health check's question was never fitted. Reading its state shows that all is loaded.
        heads = {} if request.is_probe else loaded.heads_for(request.batch)
        # The caller may have edited its own state while the model loaded.
        text = state_text(msgspec.json.decode(request.body)["state"])
        [reading] = loaded.encoder.read([text], deadline=deadline)
        claims = loaded.model.predict(reading, heads)
        abstentions = dict.fromkeys(request.batch.checked, Abstain("no-answer"))
        return Claimed(claims or abstentions, loaded.name, Spent(reading.tokens, 0, 0.0))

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
        encoder = Encoder(model.encoder)
        if encoder.usage != model.usage:
            raise failure(
                "not-configured",
                "resolve",
                f"the encoder {encoder.source!r} is not the one that {folder} was fitted with; "
                f"set `encoder` in its {MANIFEST} to a folder with that one, or fit again",
            )
        return encoder
