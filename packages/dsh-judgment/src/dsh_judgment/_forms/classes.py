"""The fields of a dataclass, a Struct, an attrs class or a Pydantic model, and how to build one."""

import dataclasses
import inspect
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeAlias, cast, get_origin

import msgspec

from .annotations import has_ask, is_hidden, take_apart
from .hints import function_names, hint, owners

Build: TypeAlias = Callable[[dict[str, Any]], Any]
"""Makes an instance from a value for each field, by the field's name."""


def inspect_class(generic: Any) -> tuple[dict[str, Any], Build]:
    """The annotation of each field to ask, inherited ones first."""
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
    annotations, keywords = {}, {}
    for name, field in fields.items():
        if field.keyword and (not field.is_init_var or _has(_has_prompt, generic, name)):
            written = hint(generic, annotated[name], name) if name in annotated else Any
            annotations[name] = (
                Annotated[written, field.constraints] if field.constraints else written
            )
            if not is_hidden(annotations[name]):
                keywords[name] = field.keyword
    _check_none_is_skipped(generic, fields, annotations)
    try:
        inspect.signature(cls).bind(**dict.fromkeys(keywords.values()))
    except TypeError as error:
        raise TypeError(f"{cls.__name__} cannot be made from its fields alone: {error}") from None
    return {name: annotations[name] for name in keywords}, _constructor(cls, keywords)


class _Field(NamedTuple):
    keyword: str | None
    """What the constructor calls it, if it takes it."""
    constraints: object = None
    """What may bound it from outside its annotation: attrs' validator, or Pydantic's `Field`."""
    is_init_var: bool = False


def _fields(cls: Any) -> dict[str, _Field]:
    if issubclass(cls, msgspec.Struct):
        return {name: _Field(name) for name in cls.__struct_fields__}
    if hasattr(cls, "__attrs_attrs__"):
        return {
            each.name: _Field(each.alias if each.init else None, each.validator)
            for each in cls.__attrs_attrs__
        }
    if dataclasses.is_dataclass(cls):
        # Besides the stored fields, this lists each `InitVar` and `ClassVar`.
        listed, stored = cls.__dataclass_fields__, dataclasses.fields(cls)
        taken = inspect.signature(cast("type", cls)).parameters
        return {
            name: _Field(name if each.init else None, _field_info(each), each not in stored)
            for name, each in listed.items()
            if each in stored or name in taken
        }
    raise TypeError(
        f"{cls.__name__} is not a dataclass, a msgspec Struct, an attrs class or a Pydantic model "
        "(2.11 or later); put @dataclass above it"
    )


def _field_info(field: "dataclasses.Field[Any]") -> object:
    return field.default if type(field.default).__name__ == "FieldInfo" else None


def _check_none_is_skipped(generic: Any, fields: Container[str], taken: Container[str]) -> None:
    """A question that is passed over would leave a default that looks like an answer."""
    for name, owner in owners(get_origin(generic) or generic).items():
        # A field with `init=False` may have a description that was never meant as a prompt.
        if name not in taken and _has(has_ask if name in fields else _has_prompt, generic, name):
            raise TypeError(
                f"{owner.__name__}.{name} has a prompt but is no field that the constructor takes, "
                f"so it would never be asked; make it one, and if {owner.__name__} is a plain "
                "subclass, make it a dataclass, a Struct or an attrs class too"
            )


def _has(test: Callable[[object], bool], generic: Any, name: str) -> bool:
    """Tests an annotation that need not be valid in a form, since it may not be asked."""
    with suppress(NameError, TypeError):
        return test(hint(generic, owners(get_origin(generic) or generic)[name], name))
    return False


def _has_prompt(annotation: object) -> bool:
    return has_ask(annotation) or take_apart(annotation)[0].prompt is not None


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
    _check_none_is_skipped(cls, cls.__pydantic_fields__, fields)
    for name in [name for name, annotation in annotations.items() if is_hidden(annotation)]:
        if fields[name].is_required():
            raise TypeError(f"{cls.__name__}.{name} is hidden from models, so give it a default")
        del fields[name], annotations[name]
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
