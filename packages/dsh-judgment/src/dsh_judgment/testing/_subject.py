"""The judge under a conformance test, and the few steps that differ between sync and async."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dsh_judgment._wrappers.waiting import Flow, Tasks, Threads
from dsh_judgment_contract import AsyncJudge, Health, Judge, Questions, Result, State


class Subject:
    """A sync judge. A flow yields what `together` and `cancels` return, and is sent the value."""

    def __init__(self, judge: Judge | AsyncJudge, purpose: str | None, connection: str | None):
        self.judge = judge
        self._route: dict[str, Any] = {"purpose": purpose, "connection": connection}

    def fingerprint(self, state: State, questions: Questions) -> str:
        return self.judge.fingerprint(state, questions, **self._route)

    def ask(self, state: State, questions: Questions, **options: Any) -> Flow[Result]:
        result: Result = yield self._own(self.judge.ask(state, questions, **self._route | options))
        return result

    def health(self, **route: str | None) -> Flow[Health]:
        health: Health = yield self._own(self.judge.health(**self._route | route))
        return health

    def together(self, flows: list[Flow[Any]]) -> Any:
        with ThreadPoolExecutor(len(flows)) as pool:
            return list(pool.map(Threads().run, flows))

    def cancels(self, flow: Flow[Any]) -> Any:
        """A sync call cannot be cancelled, so it has nothing to get wrong."""
        return True

    def _own(self, returned: object) -> object:
        if inspect.iscoroutine(returned):
            returned.close()
            raise WrongKindError("this judge is async; use `await acheck_judge(judge)`")
        return returned


class AsyncSubject(Subject):
    async def together(self, flows: list[Flow[Any]]) -> Any:
        outcomes = await asyncio.gather(*map(Tasks().run, flows), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes

    async def cancels(self, flow: Flow[Any]) -> Any:
        task = asyncio.create_task(Tasks().run(flow))
        await asyncio.sleep(0)
        was_waiting = task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return task.cancelled() or not was_waiting

    def _own(self, returned: object) -> object:
        if not inspect.isawaitable(returned):
            raise WrongKindError("this judge is not async; use `check_judge(judge)`")
        return returned


class WrongKindError(TypeError):
    """A sync judge was given to the async suite, or the reverse."""
