"""The array types, and the arithmetic that judging and fitting share."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    scaled: Floats = vectors / np.maximum(lengths, 1e-12)
    return scaled


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def steps(count: int, size: int = 1024) -> Iterator[slice]:
    """Slices that are short enough to bound memory, and for BLAS to start no threads."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
