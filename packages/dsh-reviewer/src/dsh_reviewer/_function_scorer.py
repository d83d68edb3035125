"""Scoring with any callable from messages to text."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from ._scorer import Completion, Job, ScoringError, TextScorer
from ._steps import BoundedCall, Flow


class FunctionScorer(TextScorer):
    """Wraps a function, sync or async, that takes a system and a user message as dicts.

    It returns the model's text, or a `Completion` to report tokens too. If it has a parameter
    named `max_tokens`, it is given the limit. A sync function runs in a thread of its own, so
    that the review can leave it behind when time is up.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], str | Completion | Awaitable[str | Completion]],
        *,
        own_model: bool = False,
    ) -> None:
        self._function = function
        self._takes_limit = "max_tokens" in inspect.signature(function).parameters
        self.own_model = own_model

    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completion]:
        limit = {"max_tokens": max_tokens} if self._takes_limit else {}
        result = yield BoundedCall(partial(self._function, messages, **limit), job.begin_call())
        if isinstance(result, str):
            return Completion(result)
        if not isinstance(result, Completion):
            raise ScoringError(
                "model-error",
                f"the scorer's function returned {type(result).__name__}, not text or a Completion",
            )
        # Constructing a Struct checks nothing, and these numbers go into the history.
        return msgspec.convert(msgspec.structs.asdict(result), Completion)
