"""Decoding JSON without letting a repeated key pass unseen."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

_UNTYPED = msgspec.json.Decoder()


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
    return msgspec.json.encode(document).count(b":")


def decode(
    data: bytes,
    decoder: "msgspec.json.Decoder[Any]" = _UNTYPED,
    fewest_colons: Callable[[Any], int] = colons_in,
) -> Any:
    """What `decoder` makes of the data, if it loses no key. Otherwise plain values, with `Repeated`
    and NaN left in for the validator to name. Raises `ValueError` or `RecursionError`.

    msgspec is several times faster than `json`, but silently drops a repeated or unknown key. A
    dropped key takes its colon with it, so none was dropped if the document still has as many
    colons as the data. `fewest_colons` may count them more quickly, but never too high.
    """
    try:
        document = decoder.decode(data)
        colons = data.count(b":")
        # A colon that is escaped as \u003a could make up for a lost one. One byte is found faster.
        may_be_escaped = data.find(b"\\") >= 0 and b"\\u003" in data
        if not may_be_escaped and (
            colons == fewest_colons(document) or colons == colons_in(document)
        ):
            return document
    except ValueError:
        pass
    return json.loads(data, object_pairs_hook=unless_repeated)
