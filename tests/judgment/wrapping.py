"""Wrappers of either kind behind the sync interface, so that one suite tests both."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import dsh_judgment
from dsh_judgment import JudgmentError
from dsh_judgment.testing import AsyncFakeJudge, FakeJudge

from .conftest import Blocking


class Kit:
    def __init__(self, mode):
        self.is_async = mode == "async"
        self.fake = AsyncFakeJudge if self.is_async else FakeJudge
        self.opened = []

    def __getattr__(self, name):
        """`kit.Cached` is `Cached` or `AsyncCached`, and so on."""
        return getattr(dsh_judgment, f"Async{name}" if self.is_async else name)

    def use(self, judge):
        self.opened.append(Blocking(judge) if self.is_async else judge)
        return self.opened[-1]

    def together(self, judge, calls):
        """A call is a state, questions and perhaps options. Errors are returned."""
        asks = [partial(judge.ask, *call[:2], **dict(*call[2:])) for call in calls]

        async def as_tasks():
            async with judge:
                return await asyncio.gather(*(ask() for ask in asks), return_exceptions=True)

        def in_thread(ask):
            start.wait()
            try:
                return ask()
            except JudgmentError as error:
                return error

        if self.is_async:
            return asyncio.run(as_tasks())
        start = threading.Barrier(len(asks))
        with judge, ThreadPoolExecutor(len(asks)) as pool:
            return list(pool.map(in_thread, asks))


@pytest.fixture(name="kit")
def kit_fixture(mode):
    kit = Kit(mode)
    yield kit
    for judge in kit.opened:
        judge.close()


def sources(results):
    return sorted(result.source for result in results)


def billed(outcomes):
    """The input tokens of those outcomes that carry any."""
    return [o.usage.input_tokens for o in outcomes if o.usage and o.usage.input_tokens is not None]
