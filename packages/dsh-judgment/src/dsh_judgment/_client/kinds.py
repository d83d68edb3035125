"""Telling a sync judge from an async one, before a call is paid for."""

import inspect
from functools import lru_cache


def check_kind(judge: object, is_async: bool, remedy: str) -> None:
    """Refuse our own judges of the wrong kind. A third party's may be async unseen."""
    cls: type = type(judge)
    if _is_other_kind(cls, is_async):
        raise TypeError(f"{cls.__name__} is {'not ' * is_async}async; use {remedy}")


@lru_cache
def _is_other_kind(cls: type, is_async: bool) -> bool:
    ours = cls.__module__.startswith("dsh_judgment.")
    return ours and inspect.iscoroutinefunction(getattr(cls, "ask", None)) != is_async
