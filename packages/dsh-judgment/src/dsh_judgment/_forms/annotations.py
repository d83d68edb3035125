"""Taking a field's annotation apart: its `Ask`, its type, and whether it may be None."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NewType, Union, get_args, get_origin

from dsh_judgment._answers.thresholds import check_at_least
from dsh_judgment_contract import Content

from .hints import filled

_MAX_DEPTH = 32


# Compared by identity, since `typing` hashes annotations and `options` is a mapping.
@dataclass(frozen=True, eq=False)
class Ask:
    """What a field of a form asks, as in `urgent: Annotated[bool, Ask("Is it urgent?")]`."""

    prompt: Content | None = None
    """None takes the field's own description."""
    _: KW_ONLY
    at_least: float | None = None
    """The field is undecided if its answer's probability is below this."""
    options: Mapping[Any, Content] | None = None
    """What some or all members of the field's Enum or Literal mean."""
    true: Content | None = None
    """What a yes means, for a bool or a float."""
    false: Content | None = None

    def __post_init__(self) -> None:
        check_at_least(self.at_least)


def take_apart(annotation: object) -> tuple[Ask, Any, bool]:
    """The `Ask`, with its prompt filled in; the type without None; and whether None is allowed."""
    notes: list[object] = []
    parts = list(_alternatives(annotation, notes, _MAX_DEPTH))
    types = [part for part in parts if part not in (NoneType, Literal[None])]
    if types and all(get_origin(part) is Literal for part in types):
        types = [Literal[tuple(value for part in types for value in get_args(part))]]
    if len(types) != 1:
        raise TypeError("its type must be one type, or one type or None")
    asks = [note for note in notes if isinstance(note, Ask)]
    if len(asks) > 1:
        raise TypeError("it has more than one Ask; keep one")
    ask = asks[0] if asks else Ask()
    if ask.prompt is None:
        # Pydantic's `Field` and msgspec's `Meta` both call it this.
        descriptions = filter(None, (getattr(note, "description", None) for note in notes))
        ask = replace(ask, prompt=next(descriptions, None))
    return ask, types[0], NoneType in parts or Literal[None] in parts


def _alternatives(annotation: Any, notes: list[object], depth_left: int) -> Iterator[Any]:
    """The plain types that it allows. Metadata on the way goes to `notes`, outermost first."""
    if not depth_left:
        raise TypeError("its type is recursive, and a form is flat")
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        notes.extend(reversed(inner[1:]))
        inner = inner[:1]
    elif isinstance(annotation, NewType):
        inner = (annotation.__supertype__,)
    elif type(alias := origin or annotation).__name__ == "TypeAliasType":  # new in Python 3.12
        inner = (filled(alias.__value__, dict(zip(alias.__type_params__, inner, strict=False))),)
    elif origin is Literal:
        yield from (Literal[value] for value in inner)
        return
    elif origin not in (Union, UnionType, Final):
        yield NoneType if annotation is None else annotation
        return
    for each in inner:
        yield from _alternatives(each, notes, depth_left - 1)
