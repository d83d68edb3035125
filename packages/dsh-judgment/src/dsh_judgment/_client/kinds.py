"""Telling a sync judge from an async one, before a call is paid for."""

import inspect


def check_kind(judge: object, is_async: bool, remedy: str) -> None:
    """Refuse our own judges of the wrong kind. Another's may be async without showing it."""
    ours = type(judge).__module__.startswith("dsh_judgment.")
    if ours and inspect.iscoroutinefunction(getattr(judge, "ask", None)) != is_async:
        raise TypeError(f"{type(judge).__name__} is {'not ' * is_async}async; use {remedy}")
