"""TF-IDF over hashed character n-grams, which need no word breaks and so suit any script.

The hash is part of the stored format.
"""

import unicodedata
from collections.abc import Iterable

import numpy as np

from .arrays import Floats, Integers, unit

BUCKETS = 1 << 18
_LONGEST = 4
_MOST_COLUMNS = 1 << 16
_MIX, _FOLD, _DROP = np.uint64(0x9E3779B97F4A7C15), np.uint64(29), np.uint64(64 - 18)


def plain(text: str) -> str:
    """Text without differences of letter case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _count(text: str) -> tuple[Integers, Integers]:
    characters = np.frombuffer(f" {plain(text)} ".encode("utf-32-le"), dtype="<u4")
    hashes = np.zeros(len(characters) + 1, dtype=np.uint64)
    found = []
    for extra in range(min(_LONGEST, len(characters))):
        hashes = (hashes[:-1] + characters[extra:]) * _MIX
        hashes ^= hashes >> _FOLD
        found.append(hashes)
    return np.unique((np.concatenate(found) >> _DROP).astype(np.int32), return_counts=True)


class Ngrams:
    """The buckets that have a column, and how telling each is."""

    def __init__(self, buckets: Integers, rarity: Floats) -> None:
        self.buckets = buckets
        self.rarity = rarity
        self._columns = np.full(BUCKETS, -1, dtype=np.int32)
        self._columns[buckets] = np.arange(len(buckets))
        # Unknown n-grams count towards a text's length, as a held-out row's own do in fitting.
        self._rarities = np.full(BUCKETS, rarity.max(), dtype=np.float32)
        self._rarities[buckets] = rarity

    @classmethod
    def learn(cls, texts: Iterable[str]) -> "Ngrams":
        rows = np.zeros(BUCKETS, dtype=np.int64)
        total = 0
        for text in texts:
            rows[_count(text)[0]] += 1
            total += 1
        commonest = np.argsort(-rows, kind="stable")[:_MOST_COLUMNS]
        buckets = np.sort(commonest[rows[commonest] > 0]).astype(np.int32)
        return cls(buckets, (1 + np.log((1 + total) / (1 + rows[buckets]))).astype(np.float32))

    def weigh(self, text: str) -> tuple[Integers, Floats]:
        """The columns that a text has, and its values in them."""
        buckets, counts = _count(text)
        values = unit((1 + np.log(counts, dtype=np.float32)) * self._rarities[buckets])
        columns = self._columns[buckets]
        kept = columns >= 0
        return columns[kept], values[kept]
