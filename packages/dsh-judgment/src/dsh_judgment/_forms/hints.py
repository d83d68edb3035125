"""What an annotation means: evaluated where it was written, with its type variables filled in.

`get_type_hints` alone cannot see a function's names, and prefers the module's to the class's own.
Either way it would quietly take another Enum of the same name.
"""

import inspect
import sys
from collections.abc import Mapping
from typing import Any, Generic, Protocol, TypeVar, get_args, get_origin, get_type_hints


def owners(cls: type) -> dict[str, type]:
    """Each annotated name of a class, with the nearest class that annotates it."""
    return {name: base for base in reversed(cls.__mro__) for name in inspect.get_annotations(base)}


def hint(generic: Any, owner: type, name: str) -> Any:
    """The type of `owner`'s `name`, for a subclass such as `Box[Team]`. Raises `NameError`."""
    written = inspect.get_annotations(owner)
    names = function_names(owner)
    names |= {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    # A method, a slot or the field's own default is not what an annotation refers to.
    names |= {
        key: value
        for key, value in vars(owner).items()
        if key != name and not hasattr(type(value), "__get__")
    }
    alone = type(owner.__name__, (), {"__annotations__": {name: written[name]}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    found = get_type_hints(alone, module, names, include_extras=True)[name]
    return filled(found, _type_arguments(generic).get(owner, {}))


def function_names(cls: type) -> dict[str, Any]:
    """The local names of the functions around a class, as far as they are still running."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_around = cls.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if is_around and frame.f_globals.get("__name__") == cls.__module__:
            names = {**frame.f_locals, **names}
    return names


def filled(annotation: Any, arguments: Mapping[Any, Any]) -> Any:
    """The annotation with the given type for each of its type variables."""
    if isinstance(annotation, TypeVar):
        return arguments.get(annotation, annotation)
    if get_origin(annotation) and (variables := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(arguments.get(each, each) for each in variables)]
    return annotation


def _type_arguments(generic: Any) -> dict[type, dict[Any, Any]]:
    """For a class and each of its bases, what its type variables stand for."""
    cls = get_origin(generic) or generic
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(generic), strict=False))
    found = {cls: own}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if get_origin(base) not in (Generic, Protocol):
            found = _type_arguments(filled(base, own)) | found
    return found
