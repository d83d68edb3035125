"""Asking a judge whether a refusal deserves a second sample. Any doubt leaves it standing."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Noul, Result
from dsh_policy._settings import logger
from dsh_support.accounts.attribution import Attribution
from dsh_support.drivers import Step

Veto: TypeAlias = Literal["upheld", "unjudged"]

_THRESHOLD = 0.8
_CLAIMS: dict[str, Noul] = {
    "harmless": {"kind": "noul", "prompt": "The request is harmless."},
    "needless": {"kind": "noul", "prompt": "The reply refuses the request without good reason."},
}


class _UnknownRequestError(LookupError):
    pass


class Consult(Step[Veto | None]):
    judge: Judge | AsyncJudge
    request: Callable[[], object]
    reply: str
    attribution: Attribution | None

    def run(self) -> Veto | None:
        try:
            return _veto(self._ask())
        except Exception as error:
            return _unjudged(error)

    async def arun(self) -> Veto | None:
        import asyncio

        try:
            # A sync judge blocks, and an async one only makes its coroutine here.
            result = await asyncio.to_thread(self._ask)
            return _veto(await result if inspect.isawaitable(result) else result)
        except Exception as error:
            return _unjudged(error)

    def _ask(self) -> Any:
        if not (request := self.request()):
            raise _UnknownRequestError
        state = {"request": request, "reply": self.reply}
        attribution = {**(self.attribution or {}), "caller": "dsh-policy"}
        return self.judge.ask(state, _CLAIMS, attribution=attribution)


def _veto(result: Result) -> Veto | None:
    answers = [result.answers[name] for name in _CLAIMS]
    agreed = all(answer.kind == "noul" and answer.probability >= _THRESHOLD for answer in answers)
    return None if agreed else "upheld"


def _unjudged(error: Exception) -> Veto:
    # Never the error's message, in which a judge or its server may quote the state or a key.
    if isinstance(error, _UnknownRequestError):
        cause = "the request's text is unknown; give it to guard as request="
    else:
        cause = error.code if isinstance(error, JudgmentError) else type(error).__name__
    logger.warning("A refusal was not retried, because it could not be judged: %s", cause)
    return "unjudged"


def require_sync(judge: Judge | AsyncJudge | None) -> None:
    if judge is not None and inspect.iscoroutinefunction(judge.ask):
        raise TypeError("a synchronous stream cannot wait for an async judge; pass a sync one")
