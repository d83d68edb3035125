"""Reading texts with a sentence encoder on CTranslate2."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import ctranslate2  # type: ignore[import-untyped]
import msgspec
import numpy as np

from dsh_judgment._backends.local.cache import converted_model, revision_of
from dsh_judgment._backends.local.runtime import WORKERS, Outputs, Runtime, load_tokenizer, loading
from dsh_judgment._backends.local.workers import Deadline

from .arrays import Flags, Floats, Integers, unit
from .conversion import SENTENCE_ENCODER, USAGE_FILE, WORDS_FILE, Directions
from .windows import WHOLE_TOKENS, Ids, Window, split

_BATCH_TOKENS = 512
_LONG_TOKENS = 1024
# Their model cards ask for this prefix, but their configuration files do not name it.
_E5, _E5_PREFIX = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?"), "query: "


class Reading(NamedTuple):
    """One text, window by window."""

    windows: Sequence[Window]
    vectors: Floats
    """A unit vector for each window."""
    table: Integers
    """The encoder's vector for each token, out of context."""

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.windows)

    def text(self) -> str:
        return " ".join(window.text for window in self.windows)

    def meaning(self) -> Floats:
        if len(self.windows) == 1:
            return self.vectors.ravel()
        sizes = np.array([len(window.ids) for window in self.windows], dtype=np.float32)
        return unit(sizes @ self.vectors)

    def wording(self) -> Floats:
        """The mean token, which keeps the names and topics that `meaning` blurs."""
        total = np.zeros(self.table.shape[1], dtype=np.float32)
        for window in self.windows:
            total += self.table.take(window.ids[1:-1], axis=0).sum(axis=0, dtype=np.float32)
        return unit(total)

    def only(self, kept: Flags) -> "Reading":
        return Reading(list(compress(self.windows, kept)), self.vectors[kept], self.table)

    def apart(self) -> Iterator["Reading"]:
        for window, vector in zip(self.windows, self.vectors, strict=True):
            yield Reading([window], vector[None], self.table)


class Network(Runtime[Ids]):
    def __init__(self, folder: Path, usage: Directions) -> None:
        super().__init__(folder, ctranslate2.Encoder, _BATCH_TOKENS)
        self._usage = usage

    def reset(self) -> None:
        super().reset()
        self._long_turns = threading.Semaphore(WORKERS)

    def embed(
        self, windows: Sequence[Ids], deadline: Deadline | None = None
    ) -> Iterator[dict[Ids, Floats]]:
        """Each window with its unit vector, a batch at a time. Raises `TimeoutError`."""
        batches: Iterable[Outputs] = self._outputs(windows, deadline)
        if len(windows) == 1:
            batches = [self._workers.finish(job, deadline) for job in self._jobs(windows, deadline)]
        # Many long texts that shared the cores evenly would all time out, each nearly done.
        is_long = sum(map(len, windows)) > _LONG_TOKENS
        if is_long and not self._long_turns.acquire(timeout=deadline and deadline.left_s()):
            raise TimeoutError
        try:
            for batch in batches:
                yield {windows[place]: vector for place, vector in batch.items()}
        finally:
            if is_long:
                self._long_turns.release()

    def _width(self, item: Ids) -> int:
        """8, 16, 24, 32, 48, 64, 96 and so on: long windows are rarer, so more share a width."""
        size = len(item)
        step = max(8, 2 ** (size - 1).bit_length() // 4)
        return max(size, min(size + -size % step, self._usage.max_tokens))

    def _run(self, batch: Sequence[Ids]) -> Floats:
        width = self._width(batch[0])
        padded = np.array([ids + (0,) * (width - len(ids)) for ids in batch], dtype=np.int32)
        sizes = np.array([len(ids) for ids in batch], dtype=np.int32)
        view = ctranslate2.StorageView.from_array
        states = np.asarray(self._model.forward_batch(view(padded), view(sizes)).last_hidden_state)
        pooled = sizes if self._usage.pooling == "mean" else np.ones_like(sizes)
        return unit(np.array([row[:n].sum(axis=0) for row, n in zip(states, pooled, strict=True)]))


class Encoder:
    """A Hugging Face id or a folder, converted on first use. Safe across threads and forks.

    `prefix` is put before each text. None stands for the prefix that the encoder's authors ask for.
    """

    def __init__(self, model: str, prefix: str | None = None) -> None:
        folder = converted_model(model, SENTENCE_ENCODER)
        if (local := Path(model).expanduser()).is_dir():
            self.source, self.revision = str(local.resolve()), None
        else:
            self.source = model.partition("@")[0]
            self.revision = revision_of(self.source, folder)
        with loading(folder):
            usage = msgspec.json.decode((folder / USAGE_FILE).read_bytes(), type=Directions)
            self._table = np.asarray(np.load(folder / WORDS_FILE, mmap_mode="r"))
        if prefix is None:
            prefix = _E5_PREFIX if _E5.fullmatch(self.source) else usage.prefix
        self.usage = msgspec.structs.replace(usage, prefix=prefix)
        self._tokenizer = load_tokenizer(folder)
        self.network = Network(folder, self.usage)

    def read(
        self,
        texts: Iterable[str],
        embed: Callable[[list[Ids]], Iterable[Mapping[Ids, Floats]]] | None = None,
        whole_tokens: int = WHOLE_TOKENS,
    ) -> list[Reading]:
        """A text's reading does not depend on the texts beside it.

        `embed` takes the place of the network's own. A text of more than `whole_tokens` is read by
        sentences.
        """
        limits = self.usage.max_tokens, whole_tokens
        windowed = [split(text, self._tokenize, *limits) for text in texts]
        distinct = dict.fromkeys(window.ids for windows in windowed for window in windows)
        batches = (embed or self.network.embed)(list(distinct))
        vectors = {ids: vector for batch in batches for ids, vector in batch.items()}
        return [
            Reading(windows, np.array([vectors[w.ids] for w in windows]), self._table)
            for windows in windowed
        ]

    def _tokenize(self, text: str) -> Ids:
        text = self.usage.prefix + text
        return tuple(self._tokenizer.encode(text.lower() if self.usage.lower_case else text).ids)
