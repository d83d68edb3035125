"""One request's reply: the chunks held so far, and the means to deliver them and the rest."""

from collections.abc import AsyncGenerator, Generator
from typing import Any, Generic, TypeVar

from dsh_policy._wire.framing import Framing

from .feeds import AsyncFeed, C, Feed, Gap

F = TypeVar("F", bound=Feed[Any] | AsyncFeed[Any])


class Attempt(Generic[F]):
    def __init__(self, feed: F, framing: Framing, request: Any, response: Any) -> None:
        self.feed = feed
        self.framing = framing
        self.request = request
        """The request of httpx or httpx2 that was sent, or None."""
        self.response = response
        """The response of httpx or httpx2 behind the chunks, or None."""
        self.held: list[Any] = []
        self.error: Exception | None = None
        """What broke the stream while it was held. The caller meets it after the held chunks."""
        self.has_ended = False

    def take_held(self) -> Generator[Any, None, None]:
        held, self.held = self.held, []
        yield from held
        if self.error:
            raise self.error


def deliver(attempt: Attempt[Feed[C]]) -> Generator[C, None, None]:
    try:
        yield from attempt.take_held()
        # A timed read may still be waiting for the next chunk.
        if attempt.has_ended or (late := attempt.feed.read(None)) is Gap.END:
            return
        if late is not Gap.PAUSE:
            yield late
        yield from attempt.feed.chunks
    finally:
        attempt.feed.close()


async def adeliver(attempt: Attempt[AsyncFeed[C]]) -> AsyncGenerator[C, None]:
    try:
        for chunk in attempt.take_held():
            yield chunk
        if attempt.has_ended or (late := await attempt.feed.read(None)) is Gap.END:
            return
        if late is not Gap.PAUSE:
            yield late
        async for chunk in attempt.feed.chunks:
            yield chunk
    finally:
        await attempt.feed.close()
