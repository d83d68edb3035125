"""Finding the keys of a settings document that its Struct does not know."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec


def suggestion(word: str, valid: Iterable[str]) -> str:
    """A clause that offers the nearest valid word, or lists them all."""
    import difflib

    by_folded = {candidate.lower(): candidate for candidate in valid}
    if nearest := difflib.get_close_matches(word.lower(), by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    return f"use one of: {', '.join(by_folded.values())}" if by_folded else "none is defined"


def unknown_keys(document: object, schema: type[msgspec.Struct]) -> list[str]:
    """One message for each unknown key, at any depth, with the nearest valid key."""
    import msgspec.inspect

    return list(_walk(document, msgspec.inspect.type_info(schema), ""))


def _walk(value: object, schema: "msgspec.inspect.Type", path: str) -> Iterator[str]:
    if not isinstance(value, Mapping):
        return
    match schema:
        case msgspec.inspect.UnionType():
            for member in schema.types:
                yield from _walk(value, member, path)
        case msgspec.inspect.DictType():
            for key, item in value.items():
                yield from _walk(item, schema.value_type, f"{path}{key}.")
        case msgspec.inspect.StructType():
            fields = {field.encode_name: field.type for field in schema.fields}
            for key, item in value.items():
                if key in fields:
                    yield from _walk(item, fields[key], f"{path}{key}.")
                else:
                    yield f"unknown key '{path}{key}'; {suggestion(str(key), fields)}"
