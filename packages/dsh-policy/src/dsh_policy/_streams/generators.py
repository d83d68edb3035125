"""Keeping a user's generator in one context, although timed reads happen in a thread or task.

A generator may hold a tracing span, a context variable or a cancel scope across its yields, and
these must be left where they were entered.
"""

import contextvars
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, Self

from .feeds import C, Gap

# Once a stream flows, chunks that are ready cross between the tasks in batches.
_BATCH_CHUNKS = 128


class InOneContext(Generic[C]):
    def __init__(self, generator: Generator[C, Any, Any]) -> None:
        self._generator = generator
        self._context = contextvars.copy_context()

    def __iter__(self) -> Iterator[C]:
        return iter(partial(self._context.run, self._generator.__next__), Gap.END)

    def close(self) -> None:
        self._context.run(self._generator.close)


class InOneTask(Generic[C]):
    def __init__(self, generator: AsyncGenerator[C, Any]) -> None:
        import asyncio

        self._ready: deque[C] = deque()
        self._batch = 1
        self._wanted = asyncio.Event()
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._pump(generator))
        self._task.add_done_callback(lambda _: self._changed.set())

    async def _pump(self, generator: AsyncGenerator[C, Any]) -> None:
        async with aclosing(generator):
            async for chunk in generator:
                self._ready.append(chunk)
                if len(self._ready) == 1:
                    self._changed.set()
                if len(self._ready) >= self._batch:
                    self._wanted.clear()
                    await self._wanted.wait()

    def read_ahead(self) -> None:
        self._batch = _BATCH_CHUNKS

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> C:
        while not self._ready:
            if self._task.done():
                self._task.result()
                raise StopAsyncIteration
            self._changed.clear()
            self._wanted.set()
            await self._changed.wait()
        return self._ready.popleft()

    async def aclose(self) -> None:
        import asyncio

        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
