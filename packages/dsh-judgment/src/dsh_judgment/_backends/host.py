"""The backend for a caller's function from chat messages to a chat model's response."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from dsh_judgment._errors import bad_reply, failure
from dsh_judgment_contract import JudgmentError
from dsh_support.drivers import call_within
from dsh_support.http import Reply
from dsh_support.vendors.completions import as_document
from dsh_support.vendors.errors import read_error, read_exception

from .http import claimed_in, reports_failure
from .protocols.host_model import messages_in
from .seam import AsyncBackend, Backend, Claimed, Request
from .server_errors import reported_failure


class HostBackend(Backend):
    def __init__(self, function: Callable[[list[Any]], object]) -> None:
        self._function = function

    def answer(self, request: Request) -> Claimed:
        complete = partial(self._function, messages_in(request.body))
        with _sdk_errors():
            return _claimed(request, call_within(request.timeout_s, complete))


class AsyncHostBackend(AsyncBackend):
    def __init__(self, function: Callable[[list[Any]], object]) -> None:
        self._function = function

    async def answer(self, request: Request) -> Claimed:
        with _sdk_errors():
            async with asyncio.timeout(request.timeout_s):
                pending = self._function(messages_in(request.body))
                if not inspect.isawaitable(pending):
                    message = "this function is not async; give it to HostModelJudge"
                    raise failure("not-configured", "dispatch", message)
                return _claimed(request, await pending)


@contextmanager
def _sdk_errors() -> Iterator[None]:
    try:
        yield
    except (TimeoutError, JudgmentError):
        raise
    except Exception as error:
        if (failed := read_exception(error)).status is None:
            raise
        code = "invalid-request" if failed.cause in ("safety", None) else failed.cause
        # The SDK's words stay in the cause, since they may echo the state or a key unknown to us.
        message = f"the function's server answered {failed.status} ({failed.cause})"
        headers = getattr(getattr(error, "response", None), "headers", {})
        wait_ms = Reply(failed.status, headers, b"").retry_after_ms()
        raise failure(
            code, "dispatch", message, retryable=failed.passes, retry_after_ms=wait_ms
        ) from error


def _claimed(request: Request, returned: object) -> Claimed:
    if isinstance(returned, str):
        content = str.encode(returned, errors="replace").decode()
        returned = {"choices": [{"message": {"content": content}}]}
    if not isinstance(document := as_document(returned), dict):
        detail = (
            f"the function returned {type(returned).__name__}; return the model's text, or its "
            "whole response"
        )
        raise bad_reply("answer-shape", None, detail)
    # The function chooses the model, so there is no other name to hold the response to.
    as_json = msgspec.json.encode(document | {"model": request.settings.model})
    plain = msgspec.json.decode(as_json)  # An SDK's response may hold tuples and enums.
    claimed = claimed_in(request, plain, plain.get("request_id") or plain.get("id"))
    if reports_failure(plain):
        found = read_error(as_json)
        claimed.error = reported_failure(request, found, found.status)
    return claimed
