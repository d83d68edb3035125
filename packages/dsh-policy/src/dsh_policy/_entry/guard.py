"""Guarding a stream of an SDK's chunks, or of plain strings."""

import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
)
from contextlib import aclosing, suppress
from typing import Any, Unpack

from dsh_judgment_contract import State
from dsh_policy._retry.flow import Call
from dsh_policy._retry.judging import require_sync
from dsh_policy._retry.policy import Options, Policy, shared_folder
from dsh_policy._streams.attempt import Attempt, adeliver, deliver
from dsh_policy._streams.feeds import AsyncFeed, C, Feed
from dsh_policy._streams.generators import InOneContext, InOneTask
from dsh_policy._wire.framing import Objects
from dsh_support.accounts.attribution import in_force


def guard(
    start: Callable[[], Iterable[C]], *, request: State | None = None, **options: Unpack[Options]
) -> Generator[C, None, None]:
    """Yield a stream's chunks, and start it again if they turn out to be a refusal.

    Until the reply is released, a helper thread reads the stream so that time limits can apply.
    A generator of yours keeps one `contextvars` context throughout.

    Args:
        start: Starts the stream, and must make the same request each time. It is first called
            when iteration begins.
        request: What a `judge` is shown. The openai and anthropic SDKs' streams carry their own.
        **options: See `Options`.

    Yields:
        The delivered attempt's chunks. Closing the generator closes the stream at once, or, on
            HTTP/2 or inside your own generator, as soon as its pending read returns.

    Raises:
        SettingsError: The settings cannot be used.
    """
    policy = _policy_for(start, options)
    require_sync(policy.judge)

    def send() -> Attempt[Feed[C]]:
        stream = _as_stream(start(), Iterable)
        if inspect.isgenerator(stream):
            stream = InOneContext(stream)
        response = getattr(stream, "response", None)
        feed = Feed(stream, getattr(stream, "close", lambda: None), response)
        return Attempt(feed, Objects(), _request_of(response), response)

    def chunks() -> Generator[C, None, None]:
        yield from deliver(_call(policy, send, request).run())

    return chunks()


def aguard(
    start: Callable[[], AsyncIterable[C] | Awaitable[AsyncIterable[C]]],
    *,
    request: State | None = None,
    **options: Unpack[Options],
) -> AsyncGenerator[C, None]:
    """The asyncio version of `guard`, with the same arguments, result and errors.

    `start` returns a stream, or an awaitable of one. An async generator of yours runs in one task,
    and may run up to 128 chunks ahead of the caller once the reply is released.
    """
    policy = _policy_for(start, options)

    async def send() -> Attempt[AsyncFeed[C]]:
        started = start()
        stream = _as_stream(
            await started if inspect.isawaitable(started) else started, AsyncIterable
        )
        if inspect.isasyncgen(stream):
            stream = InOneTask(stream)

        async def close() -> None:
            closer = getattr(stream, "aclose", None) or getattr(stream, "close", None)
            if closer and inspect.isawaitable(closing := closer()):
                await closing

        response = getattr(stream, "response", None)
        return Attempt(AsyncFeed(stream, close), Objects(), _request_of(response), response)

    async def chunks() -> AsyncGenerator[C, None]:
        attempt = await _call(policy, send, request).arun()
        if isinstance(attempt.feed.chunks, InOneTask):
            attempt.feed.chunks.read_ahead()
        async with aclosing(adeliver(attempt)) as delivery:
            async for chunk in delivery:
                yield chunk

    return chunks()


def _policy_for(start: object, options: Options) -> Policy:
    if not callable(start):
        raise TypeError(
            "a guard needs a function that starts the stream, so that it can start it again; "
            "write guard(lambda: client.chat.completions.create(..., stream=True))"
        )
    policy = Policy(shared_folder, **options)
    # The stream may be read outside the `attributed` block in which it was made.
    policy.attribution = in_force(policy.attribution)
    return policy


def _call(policy: Policy, send: Callable[[], Any], shown: State | None) -> Call[Any]:
    attribution = in_force(policy.attribution)
    return Call(policy, policy.settings(), send, attribution=attribution, shown=shown)


def _as_stream(stream: Any, kind: type) -> Any:
    # An SDK's whole reply is iterable too, over its fields.
    if not isinstance(stream, kind) or hasattr(stream, "model_dump"):
        raise TypeError(
            f"the function returned {type(stream).__name__}, not a stream; call create(..., "
            "stream=True), with guard for a sync client and aguard for an async one, or use "
            "transport(), which covers every kind of call"
        )
    return stream


def _request_of(response: Any) -> Any:
    with suppress(AttributeError, RuntimeError):
        return response.request
    return None
