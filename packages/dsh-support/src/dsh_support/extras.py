"""Naming what to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""


@contextmanager
def needs(feature: str, *packages: str) -> Iterator[None]:
    """Wrap the imports of an extra. `packages` are third-party requirements, as pip takes them."""
    try:
        yield
    except ModuleNotFoundError as error:
        import shlex

        raise MissingExtraError(
            f"{feature} needs packages that are not installed; run: pip install "
            + shlex.join(packages)
        ) from error
