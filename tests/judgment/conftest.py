import asyncio
import json

import pytest

from dsh_judgment import AsyncClient, Client


class Blocking:
    """An async judge behind the sync interface, so that one suite tests both."""

    def __init__(self, judge):
        self.judge = judge
        self._runner = asyncio.Runner()

    def ask(self, *args, **options):
        return self._runner.run(self.judge.ask(*args, **options))

    def health(self, **options):
        return self._runner.run(self.judge.health(**options))

    def close(self):
        self._runner.run(self.judge.aclose())
        self._runner.close()

    def __getattr__(self, name):
        return getattr(self.judge, name)


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture
def connect(mode):
    """Opens a `Client`, or an `AsyncClient` behind `Blocking`, and closes it after the test."""
    opened = []

    def open_client(config=None, **options):
        sync = mode == "sync"
        opened.append(
            Client(config, **options) if sync else Blocking(AsyncClient(config, **options))
        )
        return opened[-1]

    yield open_client
    for judge in opened:
        judge.close()


@pytest.fixture
def ledger_rows(home):
    def read():
        days = sorted((home / "judgment-ledger").glob("*.jsonl"))
        return [json.loads(line) for day in days for line in day.read_text().splitlines()]

    return read
