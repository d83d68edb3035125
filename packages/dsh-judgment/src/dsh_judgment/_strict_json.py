"""Decoding JSON without letting a repeated key pass unseen."""

import json
from collections import Counter
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode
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


def decode(data: bytes) -> Any:
    """Plain values, with `Repeated` in places. NaN is kept, for the validator to name.

    Raises `ValueError` or `RecursionError`.
    """
    # msgspec is several times faster but keeps the last of two equal keys. Each key has a colon,
    # so if encoding again gives as many colons, and none was escaped, no key was dropped.
    try:
        document = _decode(data)
        if _encode(document).count(b":") == data.count(b":") and (
            b"\\" not in data or b"\\u003" not in data
        ):
            return document
    except ValueError:
        pass
    return json.loads(data, object_pairs_hook=unless_repeated)
