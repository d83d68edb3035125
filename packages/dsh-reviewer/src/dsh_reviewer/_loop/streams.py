"""Reading an agent's stream, and showing its words to the caller of `stream`."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    suppress,
)
from contextvars import copy_context
from functools import partial
from typing import Any

from dsh_reviewer._turns.chunks import Assembly
from dsh_support.drivers import Flow, Step, start_in_thread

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
        self.under_way: Future[object] | None = None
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
        if (read := self.source.under_way) and not read.done():
            # A cancelled read goes on in its thread, and the stream cannot be closed under it.
            read.add_done_callback(lambda _: start_in_thread(call))
            return None
        self.source.under_way = start_in_thread(call)
        return await asyncio.wrap_future(self.source.under_way)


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
