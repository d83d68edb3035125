"""The judge under a conformance test, and the few steps that differ between sync and async."""

import asyncio
import inspect
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from dsh_judgment_contract import AsyncJudge, Health, Judge, Questions, Result, State
from dsh_support.drivers import Flow, Invoke, Step, arun, run

T = TypeVar("T")


class Subject:
    def __init__(self, judge: Judge | AsyncJudge, purpose: str | None, connection: str | None):
        self.judge = judge
        self._route: dict[str, Any] = {"purpose": purpose, "connection": connection}

    def fingerprint(self, state: State, questions: Questions) -> str:
        return self.judge.fingerprint(state, questions, **self._route)

    def ask(self, state: State, questions: Questions, **options: Any) -> Flow[Result]:
        route = self._route | options
        return (yield from _JudgeCall(lambda: self.judge.ask(state, questions, **route)))

    def health(self, **route: str | None) -> Flow[Health]:
        return (yield from _JudgeCall(lambda: self.judge.health(**self._route | route)))


class _JudgeCall(Invoke[T]):
    """A call to a judge that may have been given to the wrong suite."""

    def run(self) -> T:
        if inspect.iscoroutine(returned := super().run()):
            returned.close()
            raise WrongKindError("this judge is async; use `await acheck_judge(judge)`")
        return returned

    def arun(self) -> Awaitable[T]:
        if not inspect.isawaitable(returned := super().arun()):
            raise WrongKindError("this judge is not async; use `check_judge(judge)`")
        return returned


class Together(Step[None]):
    """Runs flows at once, and raises the first one's error when all have ended."""

    flows: list[Flow[Any]]

    def run(self) -> None:
        with ThreadPoolExecutor(len(self.flows)) as pool:
            list(pool.map(run, self.flows))

    async def arun(self) -> None:
        for outcome in await asyncio.gather(*map(arun, self.flows), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


class Cancel(Step[bool]):
    """Starts a flow, cancels it, and tells whether it let the cancellation through."""

    flow: Flow[Any]

    def run(self) -> bool:
        return True  # A sync call cannot be cancelled, so it has nothing to get wrong.

    async def arun(self) -> bool:
        task = asyncio.create_task(arun(self.flow))
        await asyncio.sleep(0)
        was_waiting = task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return task.cancelled() or not was_waiting


class WrongKindError(TypeError):
    """A sync judge was given to the async suite, or the reverse."""
