"""Decoding JSON without letting a repeated key pass unseen."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode


class Repeated:
    """Stands in for an object in which a key occurs twice, so that no reader accepts it."""

    def __init__(self, key: str) -> None:
        self.key = key


def unless_repeated(pairs: list[tuple[str, Any]]) -> dict[str, Any] | Repeated:
    mapping = dict(pairs)
    if len(mapping) == len(pairs):
        return mapping
    return Repeated(Counter(key for key, _ in pairs).most_common(1)[0][0])


def colons_in(document: object) -> int:
    return _encode(document).count(b":")


class Shape(msgspec.Struct, frozen=True):
    decoder: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder()
    fewest_colons: Callable[[Any], int] = colons_in
    """Never more than `colons_in`, and worth giving where it is quicker."""


ANY_SHAPE = Shape()


def decode(data: bytes, usual: Shape = ANY_SHAPE) -> Any:
    """The document in its usual shape, if that holds all of it. Otherwise plain values, with
    `Repeated` in places and NaN kept, for the validator to name.

    Raises `ValueError` or `RecursionError`.
    """
    # msgspec is several times faster, but keeps the last of two equal keys. Each key has a colon,
    # so if the document accounts for every colon, and none was escaped, no key was dropped.
    try:
        document = usual.decoder.decode(data)
        colons = data.count(b":")
        if (colons == usual.fewest_colons(document) or colons == colons_in(document)) and (
            data.find(b"\\") < 0 or data.find(b"\\u003") < 0
        ):
            return document
    except ValueError:
        pass
    return json.loads(data, object_pairs_hook=unless_repeated)
