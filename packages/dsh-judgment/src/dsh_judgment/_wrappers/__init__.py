"""Judges that wrap any judge to save or repeat its requests."""

from .cached import AsyncCached, Cached
from .coalescing import AsyncCoalescing, Coalescing
from .retrying import AsyncRetrying, Retrying

__all__ = ["AsyncCached", "AsyncCoalescing", "AsyncRetrying", "Cached", "Coalescing", "Retrying"]
