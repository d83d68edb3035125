"""The iterators that `stream` returns: drivers that also yield what a flow shows."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import Context, copy_context
from functools import partial
from types import coroutine
from typing import Any, Self, TypeVar

from dsh_reviewer._reviews.results import Outcome
from dsh_support.closing import AsyncClosing, Closing
from dsh_support.drivers import Flow

from .streams import Show

T = TypeVar("T")


class _Abandoned(BaseException):
    """The reader has gone. Unlike `GeneratorExit`, it lets a flow wait while it tidies up."""


@coroutine
def _in_context(context: Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """`Context.run` for an awaitable. A task would do, but cancel scopes must stay in one."""
    steps = awaitable.__await__()
    resume: Callable[[], object] = partial(steps.send, None)
    while True:
        try:
            awaited = context.run(resume)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume = partial(steps.send, (yield awaited))
        except BaseException as error:
            resume = partial(steps.throw, error)


def _shown(flow: Flow[Outcome], ended: list[Outcome]) -> Generator[str, None, None]:
    """Not a method: in a cycle, a stream that is dropped would keep the agent's open."""
    try:
        step = next(flow)
        while True:
            try:
                value = (yield step.text) if isinstance(step, Show) else step.run()
            except BaseException as error:
                step = flow.throw(_Abandoned() if isinstance(error, GeneratorExit) else error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        ended.append(end.value)
    except _Abandoned:
        pass


async def _ashown(flow: Flow[Outcome], ended: list[Outcome]) -> AsyncGenerator[str, None]:
    try:
        step = next(flow)
        while True:
            try:
                value = (yield step.text) if isinstance(step, Show) else await step.arun()
            except BaseException as error:
                step = flow.throw(_Abandoned() if isinstance(error, GeneratorExit) else error)
            else:
                step = flow.send(value)
    except StopIteration as end:
        ended.append(end.value)
    except _Abandoned:
        pass


class _Stream:
    def __init__(self) -> None:
        self._ended: list[Outcome] = []
        # A web server reads a stream outside the span and the attribution that it was made in.
        self._context = copy_context()

    @property
    def outcome(self) -> Outcome:
        """What `run` would have returned. Raises `RuntimeError` until the last piece is read."""
        if not self._ended:
            raise RuntimeError("there is no outcome until the stream has been read to its end")
        return self._ended[0]


class AnswerStream(_Stream, Closing):
    """The answer's text, piece by piece. Closing it early stops the agent, and reviews nothing."""

    def __init__(self, flow: Flow[Outcome]) -> None:
        super().__init__()
        self._pieces = _shown(flow, self._ended)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return self._context.run(next, self._pieces)

    def close(self) -> None:
        """Stop early, and close the agent's stream."""
        self._context.run(self._pieces.close)


class AsyncAnswerStream(_Stream, AsyncClosing):
    """`AnswerStream` for asyncio."""

    def __init__(self, flow: Flow[Outcome]) -> None:
        super().__init__()
        self._pieces = _ashown(flow, self._ended)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await _in_context(self._context, anext(self._pieces))

    async def aclose(self) -> None:
        """Stop early, and close the agent's stream."""
        await _in_context(self._context, self._pieces.aclose())
