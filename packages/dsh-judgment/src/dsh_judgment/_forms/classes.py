"""The fields of a dataclass, a Struct, an attrs class or a Pydantic model, and how to build one."""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeAlias, get_origin

import msgspec

from .annotations import take_apart
from .hints import function_names, hint, owners

Build: TypeAlias = Callable[[dict[str, Any]], Any]
"""Makes an instance from a value for each field, by the field's name."""


def inspect_class(generic: Any) -> tuple[dict[str, Any], Build]:
    """The annotation of each field that the constructor takes, inherited ones first."""
    cls = get_origin(generic) or generic
    if not isinstance(cls, type):
        raise TypeError(f"a form is made from a class, not from a {type(cls).__name__}")
    try:
        if hasattr(cls, "__pydantic_fields__"):
            return _inspect_pydantic(cls)
        return _inspect_plain(cls, generic)
    except NameError as error:
        raise TypeError(
            f"in an annotation of {cls.__name__}, name {error.name!r} is not defined; define it at "
            "the top level of the module, outside `if TYPE_CHECKING`, or make the form in the "
            "function that defines it"
        ) from None


def _inspect_plain(cls: type, generic: Any) -> tuple[dict[str, Any], Build]:
    fields, annotated = _fields(cls), owners(cls)
    for name, owner in annotated.items():
        if name not in fields and _has_prompt(generic, owner, name):
            raise TypeError(
                f"{owner.__name__}.{name} has a prompt but is no field, so it would never be "
                f"asked; make {owner.__name__} a dataclass, a Struct or an attrs class too"
            )
    keywords = {name: keyword for name, keyword in fields.items() if keyword}
    try:
        inspect.signature(cls).bind(**dict.fromkeys(keywords.values()))
    except TypeError as error:
        raise TypeError(f"{cls.__name__} cannot be made from its fields alone: {error}") from None
    annotations = {
        name: hint(generic, annotated[name], name) if name in annotated else Any
        for name in keywords
    }
    return annotations, _constructor(cls, keywords)


def _fields(cls: Any) -> dict[str, str | None]:
    """What the constructor calls each field, if it takes it."""
    if issubclass(cls, msgspec.Struct):
        return {name: name for name in cls.__struct_fields__}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: field.alias if field.init else None for field in cls.__attrs_attrs__}
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}
    raise TypeError(
        f"{cls.__name__} is not a dataclass, a msgspec Struct, an attrs class or a Pydantic model "
        "(2.11 or later); put @dataclass above it"
    )


def _has_prompt(generic: Any, owner: type, name: str) -> bool:
    with suppress(NameError, TypeError):
        return take_apart(hint(generic, owner, name))[0].prompt is not None
    return False


def _constructor(cls: Any, keywords: dict[str, str]) -> Build:
    if list(keywords) == list(keywords.values()):
        return lambda values: cls(**values)
    return lambda values: cls(**{keywords[name]: value for name, value in values.items()})


def _inspect_pydantic(cls: Any) -> tuple[dict[str, Any], Build]:
    from pydantic import VERSION, BaseModel
    from pydantic.dataclasses import rebuild_dataclass

    if VERSION.startswith("2.") and int(VERSION.split(".")[1]) < 11:
        raise TypeError(f"a form needs Pydantic 2.11 or later, not {VERSION}; upgrade it")
    # An annotation may name a type that was defined after the class, or in its function.
    if is_model := issubclass(cls, BaseModel):
        cls.model_rebuild(_types_namespace=function_names(cls))
    else:
        rebuild_dataclass(cls, _types_namespace=function_names(cls))
    fields = {
        name: each for name, each in cls.__pydantic_fields__.items() if each.init is not False
    }
    # Pydantic has taken each annotation apart, and keeps the description on the field itself.
    annotations = {
        name: Annotated[(field.annotation, *field.metadata, field)]
        for name, field in fields.items()
    }
    if is_model and cls.__init__ is not BaseModel.__init__:
        # The validator would call this `__init__` with names, where it expects aliases.
        aliases = {name: field.validation_alias for name, field in fields.items()}
        keywords = {name: each if isinstance(each, str) else name for name, each in aliases.items()}
        return annotations, _constructor(cls, keywords)
    validate = cls.__pydantic_validator__.validate_python
    if is_model and not any(field.validation_alias for field in fields.values()):
        return annotations, validate
    # Every value has its exact type already, but a strict dataclass would refuse their mapping.
    return annotations, lambda values: validate(values, strict=False, by_name=True, by_alias=False)
