"""Taking a field's annotation apart: its `Ask`, its type, and whether it may be None."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Final, Literal, NewType, Union, get_args, get_origin

from dsh_judgment._answers.thresholds import check_at_least
from dsh_judgment_contract import Content

from .hints import filled
from .metadata import check_bounds, hides

_MAX_DEPTH = 32


# Compared by identity, since `typing` hashes annotations and `options` is a mapping.
@dataclass(frozen=True, eq=False)
class Ask:
    """What a field of a form asks, as in `urgent: Annotated[bool, Ask("Is it urgent?")]`.

    Attributes:
        prompt: The question. None takes the `description` of Pydantic's `Field` or msgspec's
            `Meta`.
        at_least: The field is undecided if its answer's probability is below this. For a `bool`
            or a `float` it applies to the likelier side, so 0.9 leaves 0.1 to 0.9 undecided.
        options: What some or all members of the field's Enum or Literal mean, by member. One that
            is left out is described by its own `description` attribute, or by a `__doc__` that was
            set on it. A level's description replaces its name. In a collection, a description
            says what a yes means.
        true: What a yes means, for a `bool` or a `float`.
        false: What a no means.

    Raises:
        ValueError: `at_least` is not from 0 to 1.
    """

    prompt: Content | None = None
    _: KW_ONLY
    at_least: float | None = None
    options: Mapping[Any, Content] | None = None
    true: Content | None = None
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
    if types[0] is float:
        check_bounds(notes)
    asks = [note for note in notes if isinstance(note, Ask)]
    if len(asks) > 1:
        raise TypeError("it has more than one Ask; keep one")
    ask = asks[0] if asks else Ask()
    if ask.prompt is None:
        # Pydantic's `Field` and msgspec's `Meta` both call it this.
        descriptions = filter(None, (getattr(note, "description", None) for note in notes))
        ask = replace(ask, prompt=next(descriptions, None))
    return ask, types[0], NoneType in parts or Literal[None] in parts


def is_hidden(annotation: object) -> bool:
    """Whether the whole field is marked as one that no model may see or set."""
    notes: list[object] = []
    with suppress(TypeError):  # `take_apart` reports that, with the field's name.
        parts = list(_alternatives(annotation, notes, _MAX_DEPTH))
        return any(map(hides, notes)) and all(part in (NoneType, Literal[None]) for part in parts)
    return False


def has_ask(annotation: object) -> bool:
    notes: list[object] = []
    list(_alternatives(annotation, notes, _MAX_DEPTH))
    return any(isinstance(note, Ask) for note in notes)


def _alternatives(annotation: Any, notes: list[object], depth_left: int) -> Iterator[Any]:
    """The plain types that it shows to a model. Metadata goes to `notes`, outermost first."""
    if not depth_left:
        raise TypeError("its type is recursive, and a form is flat")
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        notes.extend(reversed(inner[1:]))
        # `bool | SkipJsonSchema[None]` hides only the None, which no judge is offered anyway.
        if any(map(hides, inner[1:])) and inner[0] is not NoneType:
            return
        inner = inner[:1]
    elif isinstance(annotation, InitVar):
        inner = (annotation.type,)
    elif isinstance(annotation, NewType):
        inner = (annotation.__supertype__,)
    elif type(alias := origin or annotation).__name__ == "TypeAliasType":  # new in Python 3.12
        inner = (filled(alias.__value__, dict(zip(alias.__type_params__, inner, strict=False))),)
    elif origin is Literal:
        yield from (Literal[value] for value in inner)
        return
    elif origin not in (Union, UnionType, Final, ClassVar):
        yield NoneType if annotation is None else annotation
        return
    for each in inner:
        yield from _alternatives(each, notes, depth_left - 1)
