import asyncio
import json
from contextlib import ExitStack

import pytest

from dsh_reviewer import AsyncReviewer, Reviewer


class Awaited:
    """An AsyncReviewer with Reviewer's face, so that one suite tests both."""

    def __init__(self, reviewer, runner):
        self._reviewer, self._runner = reviewer, runner

    @property
    def settings(self):
        return self._reviewer.settings

    @property
    def queue(self):
        return self._reviewer.queue

    def close(self):
        self._runner.run(self._reviewer.aclose())

    def stream(self, *args, **options):
        return Iterated(self._reviewer.stream(*args, **options), self._runner)

    def review(self, *args, **options):
        return self._runner.run(self._reviewer.review(*args, **options))

    def run(self, *args, **options):
        return self._runner.run(self._reviewer.run(*args, **options))


class Iterated:
    def __init__(self, stream, runner):
        self._stream, self._runner = stream, runner

    @property
    def outcome(self):
        return self._stream.outcome

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._runner.run(self._stream.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self):
        self._runner.run(self._stream.aclose())


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture
def make(mode):
    """Builds a reviewer of each kind in turn, and closes it after the test."""

    def build(*args, **options):
        if mode == "sync":
            return stack.enter_context(Reviewer(*args, **options))
        reviewer, runner = AsyncReviewer(*args, **options), stack.enter_context(asyncio.Runner())
        stack.callback(lambda: runner.run(reviewer.aclose()))
        return Awaited(reviewer, runner)

    with ExitStack() as stack:
        yield build


@pytest.fixture
def settings_file(home):
    return home / "answer-reviewer.json"


@pytest.fixture
def configure(settings_file):
    return lambda **document: settings_file.write_text(json.dumps(document))
