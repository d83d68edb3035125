"""Scoring with any callable from messages to text."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import msgspec

from dsh_reviewer._settings.schema import GivenPrice, checked_price
from dsh_reviewer._steps import BoundedCall, is_async
from dsh_support.drivers import Flow
from dsh_support.vendors.completions import Completed, SdkResponse, as_document, read_completed
from dsh_support.vendors.endings import ending_of
from dsh_support.vendors.errors import read_exception

from .base import Completion, Job, ScoringError, TextScorer, refused, spent_on

_Returned: TypeAlias = str | Completion | SdkResponse

_MODEL_NAME = re.compile(r"[A-Za-z0-9_./:@+-]{1,100}")


class FunctionScorer(TextScorer):
    """Scores with any model that your own function calls.

    Args:
        function: A function, sync or async, that takes a system and a user message as dicts. It
            returns the response of OpenAI's or Anthropic's SDK, a `Completion`, or the bare text.
            If it has a parameter named `max_tokens`, it is given the limit.
        own_model: Whether this is the agent's own model, which may see tool results.
        model: The model's name in the history. By default, the one in the response.
        price: The price to use when a response states no cost.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], _Returned | Awaitable[_Returned]],
        *,
        own_model: bool = False,
        model: str | None = None,
        price: GivenPrice | None = None,
    ) -> None:
        self._function = function
        self._takes_limit = "max_tokens" in inspect.signature(function).parameters
        self.own_model = own_model
        self.model = model
        self.price = None if price is None else checked_price(price)
        self._is_async = is_async(function)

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
        job.replied_model = name = _model_in(result)
        # A name that a server wrote is stored only if it is no echo of the turn.
        if job.model is None and name and name not in messages[-1]["content"]:
            job.model = name
        return _read(result)


def _model_in(result: object) -> str | None:
    name = result.get("model") if isinstance(result, dict) else getattr(result, "model", None)
    return name if isinstance(name, str) and _MODEL_NAME.fullmatch(name) else None


def _read(result: object) -> Completed:
    if isinstance(result, str):
        return Completed(result)
    if isinstance(result, Completion):
        checked = msgspec.convert(msgspec.structs.asdict(result), Completion)
        ending = ending_of(checked.finish_reason, "length" if checked.cut_off else None)
        return Completed(checked.text, ending, spent_on(checked))
    if answer := read_completed(as_document(result)):
        return answer
    raise ScoringError(
        "model-error",
        f"the scorer's function returned {type(result).__name__}, not text, a Completion or a "
        "model's response",
    )
