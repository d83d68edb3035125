"""Reading texts with a sentence encoder on CTranslate2."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from dsh_judgment._backends.local.cache import converted_model, revision_of
from dsh_judgment._backends.local.reader import load_tokenizer
from dsh_judgment._backends.local.runtime import Deadline, damaged

from .arrays import Flags, Floats, Integers, unit
from .conversion import SENTENCE_ENCODER, USAGE_FILE, WORDS_FILE, Directions
from .network import Network
from .windows import WHOLE_TOKENS, Ids, Window, split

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


class SavedVectors(Protocol):
    """Windows that an earlier run has encoded."""

    def find(self, windows: Iterable[Ids]) -> dict[Ids, Floats]: ...

    def add(self, vectors: Mapping[Ids, Floats]) -> None: ...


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
        try:
            usage = msgspec.json.decode((folder / USAGE_FILE).read_bytes(), type=Directions)
            self._table = np.asarray(np.load(folder / WORDS_FILE, mmap_mode="r"))
        except (OSError, ValueError, EOFError, msgspec.DecodeError) as error:
            raise damaged(folder, error) from error
        if prefix is None:
            prefix = _E5_PREFIX if _E5.fullmatch(self.source) else usage.prefix
        self.usage = msgspec.structs.replace(usage, prefix=prefix)
        self._tokenizer = load_tokenizer(folder)
        self._network = Network(folder, self.usage)

    def read(
        self,
        texts: Iterable[str],
        *,
        deadline: Deadline | None = None,
        progress: Callable[[int, int], None] | None = None,
        whole_tokens: int = WHOLE_TOKENS,
        saved: SavedVectors | None = None,
    ) -> list[Reading]:
        """A text's reading does not depend on the texts beside it. `progress` counts windows.

        A text of more than `whole_tokens` is read by sentences.
        """
        limits = self.usage.max_tokens, whole_tokens
        windowed = [split(text, self._tokenize, *limits) for text in texts]
        distinct = dict.fromkeys(window.ids for windows in windowed for window in windows)
        vectors = saved.find(distinct) if saved else {}
        for batch in self._network.embed([ids for ids in distinct if ids not in vectors], deadline):
            vectors.update(batch)
            if saved:
                saved.add(batch)
            if progress:
                progress(len(vectors), len(distinct))
        return [
            Reading(windows, np.array([vectors[w.ids] for w in windows]), self._table)
            for windows in windowed
        ]

    def _tokenize(self, text: str) -> Ids:
        text = self.usage.prefix + text
        return tuple(self._tokenizer.encode(text.lower() if self.usage.lower_case else text).ids)
