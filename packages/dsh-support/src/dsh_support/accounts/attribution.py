"""Whose work an event was. It goes to the caller's own accounts, and never to a model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeAlias
from urllib.parse import parse_qsl

Attribution: TypeAlias = Mapping[str, str]

HEADER = "x-dsh-attribution"
"""Carries attribution to the policy or to a served judge, spelled as a URL's query."""

_MAX_BYTES = 8192
_block: ContextVar[Attribution | None] = ContextVar("dsh_attribution", default=None)


def checked(attribution: Attribution) -> dict[str, str]:
    """A copy in plain strings. Raises `ValueError`."""
    try:
        plain = {str.__str__(key): str.__str__(value) for key, value in attribution.items()}
        if len("".join([*plain, *plain.values()]).encode()) <= _MAX_BYTES:
            return plain
    except (AttributeError, TypeError, UnicodeEncodeError):
        pass
    raise ValueError(f"attribution must map text to text, in at most {_MAX_BYTES} bytes")


def from_header(values: list[str]) -> dict[str, str]:
    """Raises `ValueError`."""
    query = "&".join(filter(None, values))
    try:
        return checked(dict(parse_qsl(query, True, strict_parsing=True, errors="strict")))
    except ValueError:
        raise ValueError(
            f"{HEADER} must be spelled as a URL's query, such as customer=acme&team=a%26b, in at "
            f"most {_MAX_BYTES} bytes of UTF-8"
        ) from None


def in_force(given: Attribution | None = None) -> Attribution | None:
    """That of the enclosing `attributed` blocks, with `given` on top."""
    block = _block.get()
    if block is None or given is None:
        return block if given is None else given
    # What is no mapping is left for `checked` to refuse.
    return {**block, **given} if isinstance(given, Mapping) else given


def attributed(attribution: Attribution) -> AbstractContextManager[None]:
    """Mark every ask, review and policy decision in a `with` block, and in the tasks it starts.

    Args:
        attribution: Whose work it is, such as `{"customer": "acme"}`. An inner block overrides
            it key by key, and a call's own `attribution` overrides both.

    Raises:
        ValueError: Unless it maps text to text, in at most 8,192 bytes.
    """
    return marked(checked(attribution))


@contextmanager
def marked(attribution: Attribution) -> Iterator[None]:
    """`attributed`, for what has been checked."""
    token = _block.set(in_force(attribution) or None)
    try:
        yield
    finally:
        # An abandoned generator is closed by the collector, in a context that it never changed.
        with suppress(ValueError):
            _block.reset(token)
