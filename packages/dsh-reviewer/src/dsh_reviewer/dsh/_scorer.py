"""Scoring with a model that the harness calls for us, through its own provider and key."""

import re
from functools import partial

import msgspec

from dsh_reviewer._scorers.base import (
    GAVE_UP_WAITING,
    Completion,
    Job,
    Scorer,
    ScoringError,
    TextScorer,
    refused,
    spent_on,
    with_retries,
)
from dsh_reviewer._settings.schema import Settings, is_users_provider
from dsh_reviewer._steps import BoundedCall
from dsh_support.drivers import Flow
from dsh_support.plugins.bridge import Channel
from dsh_support.vendors.completions import Completed
from dsh_support.vendors.endings import ending_of
from dsh_support.vendors.errors import PASSING, Cause, ServerError, read_error

from ._events import EndingTurn, Tokens

# The harness's own codes, which say what went wrong even where there is no HTTP status.
_CAUSES: dict[str, Cause] = {
    "AUTH": "unauthorized",
    "QUOTA": "payment-required",
    "CONTEXT_WINDOW_EXCEEDED": "too-large",
    "RATE_LIMIT": "rate-limited",
    "TIMEOUT": "timeout",
    **dict.fromkeys(("SERVER", "TRANSPORT", "EMPTY_RESPONSE"), "unavailable"),
}
# The harness's adapter for other vendors gives the status only at the start of its message.
_LEADING_STATUS = re.compile(r"[45]\d\d\b")


class _Failure(msgspec.Struct, rename="camel"):
    message: str
    code: str = ""
    status: int | None = None
    provider_retry_after_ms: float | None = None

    def as_server_error(self) -> ServerError:
        leading = _LEADING_STATUS.match(self.message)
        status = self.status or (int(leading[0]) if leading else None)
        error = read_error({"code": self.code, "message": self.message}, status)
        if error.cause != "safety" and (cause := _CAUSES.get(self.code)):
            return msgspec.structs.replace(error, cause=cause, passes=cause in PASSING)
        return error


class ModelAnswer(msgspec.Struct):
    """The plugin's reply to a `complete` message."""

    text: str = ""
    usage: Tokens | None = None
    finish: str = ""
    failure: _Failure | None = None
    is_gone: bool = False
    """The harness has hung up, so no reply will come."""


class HarnessScorer(TextScorer):
    def __init__(
        self, channel: Channel, ending: EndingTurn, provider: str | None, model: str | None
    ) -> None:
        self.model = model
        self.own_model = (provider, model) == (ending.provider, ending.model)
        self._is_async = True
        self._channel = channel
        self._ending = ending
        self._route = {"provider": provider, "model": model}
        # Each model has its own names for efforts, so the conversation's suits only its own.
        if self.own_model and ending.reasoning_effort:
            self._route["reasoningEffort"] = ending.reasoning_effort

    def _lend(self, settings: Settings) -> Scorer | None:
        name = settings.review_provider
        if name is None or name not in self._ending.providers or is_users_provider(name, settings):
            return None
        return HarnessScorer(self._channel, self._ending, name, settings.review_model)

    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completed]:
        system, prompt = (message["content"] for message in messages)
        request = {"system": system, "prompt": prompt, "maxTokens": max_tokens}
        return (yield from with_retries(job, partial(self._call, job, request)))

    def _call(self, job: Job, request: dict[str, object]) -> Flow[Completed]:
        answer = yield from BoundedCall[ModelAnswer](partial(self._ask, request), job.begin_call())
        if answer.is_gone:
            raise ScoringError("dropped", "the harness ended before its model had given a score")
        spent = spent_on(answer.usage.bill(self.model) if answer.usage else Completion(""))
        if answer.failure is None:
            return Completed(answer.text, ending_of(answer.finish.replace("-", "_")), spent)
        error, wait_ms = answer.failure.as_server_error(), answer.failure.provider_retry_after_ms
        if error.status not in (None, *GAVE_UP_WAITING):
            job.waive()
        elif spent.input_tokens:
            job.bill(spent)
        raise refused(error, self.model or "the model", None if wait_ms is None else round(wait_ms))

    async def _ask(self, request: dict[str, object]) -> ModelAnswer:
        self._channel.send({"type": "complete", **self._route, **request})
        return await self._channel.receive(ModelAnswer)
