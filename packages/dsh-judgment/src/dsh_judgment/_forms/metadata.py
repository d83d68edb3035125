"""What other libraries' marks on a field mean for a form. None of them is imported."""

from collections.abc import Iterable, Iterator

_HIDING_MARKS = frozenset({"SkipJsonSchema", "InjectedToolArg"})
"""Pydantic's and LangChain's names for a value that the program supplies, and a model does not."""
_BOUND_NAMES = ("ge", "gt", "le", "lt", "multiple_of")
_ATTRS_OPERATORS = {">=": "ge", ">": "gt", "<=": "le", "<": "lt"}
_SCHEMA_KEYS = {
    "minimum": "ge",
    "exclusiveMinimum": "gt",
    "maximum": "le",
    "exclusiveMaximum": "lt",
}


def hides(note: object) -> bool:
    kind = note if isinstance(note, type) else type(note)
    if kind.__name__ == "WithJsonSchema":
        return getattr(note, "json_schema", {}) is None
    return any(base.__name__ in _HIDING_MARKS for base in kind.__mro__)


def check_bounds(notes: Iterable[object]) -> None:
    """Raise `TypeError` if a float's bounds show that it is meant for another scale."""
    bounds = {f"{name}={bound!r}": (name, bound) for note in notes for name, bound in _bounds(note)}
    if bounds and set(bounds.values()) != {("ge", 0), ("le", 1)}:
        raise TypeError(
            "a float holds the probability of yes, from 0 to 1, but its bounds are "
            f"{', '.join(bounds)}; use both ge=0 and le=1, or an IntEnum for a rating"
        )


def _bounds(note: object) -> Iterator[tuple[str, object]]:
    for name in _BOUND_NAMES:  # annotated-types, which Pydantic uses, and msgspec's `Meta`
        if (bound := getattr(note, name, None)) is not None:
            yield name, bound
    if name := _ATTRS_OPERATORS.get(getattr(note, "compare_op", ""), ""):
        yield name, getattr(note, "bound", None)
    for attribute in ("json_schema_extra", "extra_json_schema", "json_schema"):
        if isinstance(schema := getattr(note, attribute, None), dict):
            yield from ((name, schema[key]) for key, name in _SCHEMA_KEYS.items() if key in schema)
    # Pydantic's `Field` holds its bounds in `metadata`, and attrs nests its validators.
    for attribute in ("metadata", "_validators", "validator"):
        if (held := getattr(note, attribute, None)) is not None:
            for each in held if isinstance(held, list | tuple) else [held]:
                yield from _bounds(each)
