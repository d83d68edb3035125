"""Answering a request with a model that is loaded in this process."""

import threading
import time
from collections.abc import Sequence

import msgspec

from dsh_judgment._backends.seam import Claimed, Request
from dsh_support.forks import reset_after_fork
from dsh_support.vendors.usage import Spent

from .cache import converted_model
from .questions import answer_all
from .reader import Reader
from .runtime import Deadline, Logits, Prompt, Runtime


class LocalBackend:
    """Loads each model on first use. Safe across threads and after a fork."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._loading = threading.Lock()
        self._models: dict[str, tuple[Reader, Runtime]] = {}

    def answer(self, request: Request) -> Claimed:
        model = request.settings.model
        reader, runtime = self._load(model)
        deadline = Deadline(time.monotonic() + request.timeout_s, request.abandoned)
        asked: list[Prompt] = []

        def label_logits(prompts: Sequence[Prompt]) -> list[Logits]:
            asked.extend(prompts)
            return runtime.run(prompts, deadline)

        # The caller may have edited its own state while the model loaded.
        state = msgspec.json.decode(request.body)["state"]
        claims = answer_all(state, request.batch, reader, label_logits)
        return Claimed(claims, model, Spent(sum(prompt.size for prompt in asked), len(asked), 0.0))

    def close(self) -> None:
        self._models = {}

    def _load(self, model: str) -> tuple[Reader, Runtime]:
        if loaded := self._models.get(model):
            return loaded
        with self._loading:
            if not (loaded := self._models.get(model)):
                folder = converted_model(model)
                loaded = self._models[model] = Reader(folder), Runtime(folder)
            return loaded
