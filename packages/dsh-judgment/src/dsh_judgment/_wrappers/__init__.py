"""Judges that wrap any judge to save, repeat or pass on its requests."""

from .cached import AsyncCached, Cached
from .coalescing import AsyncCoalescing, Coalescing
from .escalating import AsyncEscalating, Escalating
from .retrying import AsyncRetrying, Retrying

__all__ = [
    "AsyncCached",
    "AsyncCoalescing",
    "AsyncEscalating",
    "AsyncRetrying",
    "Cached",
    "Coalescing",
    "Escalating",
    "Retrying",
]
