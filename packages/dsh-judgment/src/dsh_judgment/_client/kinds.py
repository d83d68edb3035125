"""Checking the judge and the options that a helper was given, before a call is paid for."""

import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import TypedDict


class AskOptions(TypedDict, total=False):
    """The keyword arguments of `Judge.ask`."""

    purpose: str | None
    connection: str | None
    timeout_ms: int | None
    attribution: Mapping[str, str] | None


def check_arguments(judge: object, options: AskOptions) -> None:
    if isinstance(judge, type) or not hasattr(judge, "ask"):
        raise TypeError(f"give a judge, such as Client(), not a {type(judge).__name__}")
    if unknown := options.keys() - AskOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def check_kind(judge: object, is_async: bool, remedy: str) -> None:
    """Refuse our own judges of the wrong kind. A third party's may be async unseen."""
    cls: type = type(judge)
    if _is_other_kind(cls, is_async):
        raise TypeError(f"{cls.__name__} is {'not ' * is_async}async; use {remedy}")


@lru_cache
def _is_other_kind(cls: type, is_async: bool) -> bool:
    ours = cls.__module__.startswith("dsh_judgment.")
    return ours and inspect.iscoroutinefunction(getattr(cls, "ask", None)) != is_async
