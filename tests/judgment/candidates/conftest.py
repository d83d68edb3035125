import asyncio
from functools import partial

import pytest

import dsh_judgment
from dsh_judgment.testing import AsyncFakeJudge, FakeJudge


class Caller:
    """`caller.choose` is `choose`, or `achoose` run to its end, and so on for each name."""

    def __init__(self, is_async):
        self._prefix = "Async" if is_async else ""
        self._runner = asyncio.Runner()
        self._opened = []
        self.fake = AsyncFakeJudge if is_async else FakeJudge

    def __getattr__(self, name):
        if name[0].isupper():
            return partial(self._open, getattr(dsh_judgment, self._prefix + name))
        if not self._prefix:
            return getattr(dsh_judgment, name)
        function = getattr(dsh_judgment, f"a{name}")
        return lambda *args, **options: self._runner.run(function(*args, **options))

    def _open(self, kind, *args, **options):
        self._opened.append(kind(*args, **options))
        return self._opened[-1]

    def close(self):
        for judge in self._opened:
            self._runner.run(judge.aclose()) if self._prefix else judge.close()
        self._runner.close()


@pytest.fixture
def caller(mode):
    made = Caller(mode == "async")
    yield made
    made.close()
