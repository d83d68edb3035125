"""Reading texts with a sentence encoder on CTranslate2."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from dsh_judgment._backends.local.cache import converted_model
from dsh_judgment._backends.local.reader import load_tokenizer
from dsh_judgment._backends.local.runtime import Deadline, damaged

from .arrays import Flags, Floats, Integers, unit
from .conversion import SENTENCE_ENCODER, USAGE_FILE, WORDS_FILE, Directions
from .network import Network
from .windows import Ids, Window, split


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


class Encoder:
    """A Hugging Face id or a folder, converted on first use. Safe across threads and forks."""

    def __init__(self, model: str) -> None:
        folder = converted_model(model, SENTENCE_ENCODER)
        local = Path(model).expanduser()
        self.source = str(local.resolve()) if local.is_dir() else model
        try:
            self.usage = msgspec.json.decode((folder / USAGE_FILE).read_bytes(), type=Directions)
            self._table = np.asarray(np.load(folder / WORDS_FILE, mmap_mode="r"))
        except (OSError, ValueError, EOFError, msgspec.DecodeError) as error:
            raise damaged(folder, error) from error
        self._tokenizer = load_tokenizer(folder)
        self._network = Network(folder, self.usage)

    def read(
        self,
        texts: Iterable[str],
        *,
        deadline: Deadline | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Reading]:
        """A text's reading does not depend on the texts beside it. `progress` counts windows."""
        windowed = [split(text, self._tokenize, self.usage.max_tokens) for text in texts]
        distinct = dict.fromkeys(window.ids for windows in windowed for window in windows)
        vectors: dict[Ids, Floats] = {}
        for batch in self._network.embed(distinct, deadline):
            vectors.update(batch)
            if progress:
                progress(len(vectors), len(distinct))
        return [
            Reading(windows, np.array([vectors[w.ids] for w in windows]), self._table)
            for windows in windowed
        ]

    def _tokenize(self, text: str) -> Ids:
        text = self.usage.prefix + text
        return tuple(self._tokenizer.encode(text.lower() if self.usage.lower_case else text).ids)
