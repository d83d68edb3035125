"""Answering a request with a model that is loaded in this process."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import ctranslate2  # type: ignore[import-untyped]
import msgspec
import numpy as np

from dsh_judgment._backends.seam import Claimed, Request
from dsh_support.forks import reset_after_fork
from dsh_support.vendors.usage import Spent

from .cache import converted_model
from .conversion import END, FLAN_T5, SPOKEN
from .questions import Logits, Prompt, answer_all
from .reader import Reader
from .runtime import Runtime
from .workers import Deadline

_BATCH_TOKENS = 1024
"""Short prompts run faster together. Larger batches gain nothing and delay other callers."""


class _Network(Runtime[Prompt]):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, ctranslate2.Translator, _BATCH_TOKENS)

    def label_logits(self, prompts: Sequence[Prompt], deadline: Deadline) -> list[Logits]:
        found = {n: row for batch in self._outputs(prompts, deadline) for n, row in batch.items()}
        return [found[place] for place in range(len(prompts))]

    def _width(self, item: Prompt) -> int:
        return item.size

    def _run(self, batch: Sequence[Prompt]) -> Iterator[Logits]:
        results = self._model.translate_batch(
            [[*prompt.state, *prompt.question, END] for prompt in batch],
            beam_size=1,
            max_input_length=0,  # the default cuts silently
            max_decoding_length=1,
            return_logits_vocab=True,
        )
        for prompt, result in zip(batch, results, strict=True):
            logits = np.array(result.logits[0][0], dtype=np.float64).ravel()
            yield logits[list(map(SPOKEN.index, prompt.labels))]


class LocalBackend:
    """Loads each model on first use. Safe across threads and after a fork."""

    def __init__(self) -> None:
        self._models: dict[str, tuple[Reader, _Network]] = {}
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._loading = threading.Lock()

    def answer(self, request: Request) -> Claimed:
        model = request.settings.model
        reader, network = self._load(model)
        deadline = Deadline.starting_now(request)
        asked: list[Prompt] = []

        def label_logits(prompts: Sequence[Prompt]) -> list[Logits]:
            asked.extend(prompts)
            return network.label_logits(prompts, deadline)

        # The caller may have edited its own state while the model loaded.
        state = msgspec.json.decode(request.body)["state"]
        claims = answer_all(state, request.batch, reader, label_logits)
        return Claimed(claims, model, Spent(sum(prompt.size for prompt in asked), len(asked), 0.0))

    def close(self) -> None:
        self._models = {}

    def _load(self, model: str) -> tuple[Reader, _Network]:
        if loaded := self._models.get(model):
            return loaded
        with self._loading:
            if not (loaded := self._models.get(model)):
                folder = converted_model(model, FLAN_T5)
                loaded = self._models[model] = Reader(folder), _Network(folder)
            return loaded
