"""Answering a request from a folder that `fit` wrote."""

import threading
import time
from pathlib import Path

import msgspec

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
from .model import NO_ANSWER, Head, Model
from .shift import ShiftDetector
from .windows import WHOLE_TOKENS, state_text


class _Loaded:
    def __init__(self, name: str, model: Model, encoder: Encoder) -> None:
        self.name = name
        self.model = model
        self.encoder = encoder
        familiarity = model.familiarity
        self.detector = ShiftDetector(name, familiarity) if familiarity.percentiles else None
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
        model, encoder = loaded.model, loaded.encoder
        # The caller may have edited its own state while the model loaded.
        state = msgspec.json.decode(request.body)["state"]
        if request.is_probe:
            # Its question was never fitted. Reading its state shows that all is loaded.
            [reading] = encoder.read([state_text(state)], deadline=deadline)
            abstentions = dict.fromkeys(request.batch.checked, NO_ANSWER)
            return Claimed(abstentions, loaded.name, Spent(reading.tokens, 0, 0.0))
        heads, text = loaded.heads_for(request.batch), model.columns.text_of(state)
        whole_tokens = model.most_tokens or WHOLE_TOKENS
        [reading] = encoder.read([text], deadline=deadline, whole_tokens=whole_tokens)
        claims, likeness = model.predict(reading, heads)
        shifted = loaded.detector.observe(likeness) if loaded.detector and text else None
        return Claimed(claims, loaded.name, Spent(reading.tokens, 0, 0.0), shifted=shifted)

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
