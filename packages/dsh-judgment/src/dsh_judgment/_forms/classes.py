"""The fields of a dataclass, a Struct, an attrs class or a Pydantic model, and how to build one."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeAlias, get_type_hints

import msgspec

Build: TypeAlias = Callable[[dict[str, Any]], Any]
"""Makes an instance from a value for each field, by the field's name."""


def inspect_class(cls: Any) -> tuple[dict[str, Any], Build]:
    """The annotation of each field that the constructor takes, inherited ones first."""
    if not isinstance(cls, type):
        raise TypeError(f"a form is made from a class, not from a {type(cls).__name__}")
    if hasattr(cls, "__pydantic_fields__"):
        return _inspect_pydantic(cls)
    keywords = _keywords(cls)
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError as error:
        remedy = "define it at the top level of the module, outside `if TYPE_CHECKING`"
        raise TypeError(f"in an annotation of {cls.__name__}, {error}; {remedy}") from None
    try:
        inspect.signature(cls).bind(**dict.fromkeys(keywords.values()))
    except TypeError as error:
        raise TypeError(f"{cls.__name__} cannot be made from its fields alone: {error}") from None
    renamed = list(keywords) != list(keywords.values())
    build = partial(_construct, cls, keywords) if renamed else lambda values: cls(**values)
    return {name: hints.get(name, Any) for name in keywords}, build


def _keywords(cls: Any) -> dict[str, str]:
    """What the constructor calls each field."""
    if issubclass(cls, msgspec.Struct):
        return {name: name for name in cls.__struct_fields__}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: field.alias for field in cls.__attrs_attrs__ if field.init}
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name for field in dataclasses.fields(cls) if field.init}
    raise TypeError(
        f"{cls.__name__} is not a dataclass, a msgspec Struct, an attrs class or a Pydantic model "
        "(2.11 or later); put @dataclass above it"
    )


def _construct(cls: Any, keywords: dict[str, str], values: dict[str, Any]) -> Any:
    return cls(**{keywords[name]: value for name, value in values.items()})


def _inspect_pydantic(cls: Any) -> tuple[dict[str, Any], Build]:
    from pydantic import VERSION, BaseModel, TypeAdapter
    from pydantic.dataclasses import rebuild_dataclass

    if VERSION.startswith("2.") and int(VERSION.split(".")[1]) < 11:
        raise TypeError(f"a form needs Pydantic 2.11 or later, not {VERSION}; upgrade it")
    # An annotation may name a type that was defined after the class.
    if issubclass(cls, BaseModel):
        cls.model_rebuild(raise_errors=False)
    else:
        rebuild_dataclass(cls, raise_errors=False)
    validate = partial(TypeAdapter(cls).validator.validate_python, by_name=True, by_alias=False)
    # Pydantic has taken each annotation apart, and keeps the description on the field itself.
    annotations = {
        name: Annotated[(field.annotation, *field.metadata, field)]
        for name, field in cls.__pydantic_fields__.items()
        if field.init is not False
    }
    return annotations, validate
