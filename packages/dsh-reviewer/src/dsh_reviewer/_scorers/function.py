"""Scoring with any callable from messages to text."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import msgspec

from dsh_reviewer._steps import BoundedCall
from dsh_support.drivers import Flow
from dsh_support.vendors.completions import Completed, SdkResponse, as_document, read_completed
from dsh_support.vendors.endings import ending_of
from dsh_support.vendors.errors import read_exception
from dsh_support.vendors.usage import read_spent

from .base import Completion, Job, ScoringError, TextScorer, refused

_Returned: TypeAlias = str | Completion | SdkResponse


class FunctionScorer(TextScorer):
    """Wraps a function, sync or async, that takes a system and a user message as dicts.

    It returns the response of OpenAI's or Anthropic's SDK, a `Completion`, or the bare text. If it
    has a parameter named `max_tokens`, it is given the limit. A sync function runs in a thread of
    its own, so that the review can leave it behind when time is up.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], _Returned | Awaitable[_Returned]],
        *,
        own_model: bool = False,
    ) -> None:
        self._function = function
        self._takes_limit = "max_tokens" in inspect.signature(function).parameters
        self.own_model = own_model

    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completed]:
        limit = {"max_tokens": max_tokens} if self._takes_limit else {}
        call = BoundedCall(partial(self._function, messages, **limit), job.begin_call())
        try:
            result = yield from call
        except Exception as error:
            if (failed := read_exception(error)).status is None:
                raise
            raise refused(failed, "the scorer's function") from error
        return _read(result)


def _read(result: object) -> Completed:
    if isinstance(result, str):
        return Completed(result)
    if isinstance(result, Completion):
        # Constructing a Struct checks nothing, and these numbers go into the history.
        fields = msgspec.structs.asdict(result)
        checked = msgspec.convert(fields, Completion)
        ending = ending_of(checked.finish_reason, "length" if checked.cut_off else None)
        spent = read_spent({"usage": fields | {"cost": checked.cost_usd}})
        return Completed(checked.text, ending, spent)
    if answer := read_completed(as_document(result)):
        return answer
    raise ScoringError(
        "model-error",
        f"the scorer's function returned {type(result).__name__}, not text, a Completion or a "
        "model's response",
    )
