"""Reading an agent's stream, and showing its words to the caller of `stream`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    suppress,
)
from contextvars import Context, copy_context
from functools import partial
from types import coroutine
from typing import Any, Self, TypeVar

from dsh_reviewer._reviews.results import Outcome
from dsh_reviewer._turns.chunks import Assembly
from dsh_support.drivers import Flow, Step, start_in_thread

T = TypeVar("T")

_END = object()


class Show(Step[None]):
    """Words for the user, which `stream` yields and `run` passes over."""

    text: str

    def run(self) -> None:
        pass

    async def arun(self) -> None:
        pass


class _Source:
    """An iterator or a stream manager, sync or async."""

    def __init__(self, stream: Any) -> None:
        self.is_async = isinstance(stream, AsyncIterable | AbstractAsyncContextManager)
        self.context = copy_context()
        self._stream = stream
        self._chunks: Any = None
        self._stack, self._async_stack = ExitStack(), AsyncExitStack()

    def next(self) -> object:
        if self._chunks is None:
            if isinstance(stream := self._stream, AbstractContextManager):
                stream = self._stack.enter_context(stream)
            elif hasattr(stream, "close"):
                self._stack.callback(stream.close)
            self._chunks = iter(stream)
        return next(self._chunks, _END)

    async def anext(self) -> object:
        if self._chunks is None:
            if isinstance(stream := self._stream, AbstractAsyncContextManager):
                stream = await self._async_stack.enter_async_context(stream)
            elif hasattr(stream, "aclose"):
                self._async_stack.push_async_callback(stream.aclose)
            self._chunks = aiter(stream)
        return await anext(self._chunks, _END)

    def close(self) -> None:
        self._stack.close()

    async def aclose(self) -> None:
        await self._async_stack.aclose()


class _Use(Step[object]):
    source: _Source
    sync: Callable[[], object]
    asynchronous: Callable[[], Awaitable[object]]

    def run(self) -> object:
        if self.source.is_async:
            raise TypeError("the agent's stream is async; run it with AsyncReviewer")
        return self.sync()

    async def arun(self) -> object:
        if self.source.is_async:
            return await self.asynchronous()
        # One context for all of a generator's steps, which may open and close a span.
        call = partial(self.source.context.run, self.sync)
        return await asyncio.wrap_future(start_in_thread(call))


def is_stream(returned: object) -> bool:
    kinds = Iterator, AsyncIterable, AbstractContextManager, AbstractAsyncContextManager
    return isinstance(returned, kinds)


def read_stream(stream: object, is_live: bool) -> Flow[object]:
    """Read a stream to its end, close it, and give the whole response."""
    source, assembly = _Source(stream), Assembly()
    read, close = _Use(source, source.next, source.anext), _Use(source, source.close, source.aclose)
    try:
        while (chunk := (yield from read)) is not _END:
            if (text := assembly.add(chunk)) and is_live:
                yield from Show(text)
    except GeneratorExit:
        raise
    except BaseException:
        with suppress(Exception):  # The first error is the one that says what happened.
            yield from close
        raise
    yield from close
    return assembly.response()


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


class _Stream:
    def __init__(self) -> None:
        self._outcome: Outcome | None = None
        # A web server reads a stream outside the span and the attribution that it was made in.
        self._context = copy_context()

    @property
    def outcome(self) -> Outcome:
        """What `run` would have returned. Raises `RuntimeError` until the last piece is read."""
        if self._outcome is None:
            raise RuntimeError("there is no outcome until the stream has been read to its end")
        return self._outcome


class AnswerStream(_Stream):
    """The answer's text, piece by piece. Closing it early stops the agent, and reviews nothing."""

    def __init__(self, flow: Flow[Outcome]) -> None:
        super().__init__()
        self._pieces = self._drive(flow)

    def _drive(self, flow: Flow[Outcome]) -> Generator[str, None, None]:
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
            self._outcome = end.value
        except _Abandoned:
            pass

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return self._context.run(next, self._pieces)

    def close(self) -> None:
        self._context.run(self._pieces.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAnswerStream(_Stream):
    """`AnswerStream` for asyncio."""

    def __init__(self, flow: Flow[Outcome]) -> None:
        super().__init__()
        self._pieces = self._drive(flow)

    async def _drive(self, flow: Flow[Outcome]) -> AsyncGenerator[str, None]:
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
            self._outcome = end.value
        except _Abandoned:
            pass

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await _in_context(self._context, anext(self._pieces))

    async def aclose(self) -> None:
        await _in_context(self._context, self._pieces.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
