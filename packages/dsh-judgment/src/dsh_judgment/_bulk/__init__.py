"""Asking the same questions about many states, as fast as the server allows."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextvars import copy_context
from itertools import repeat
from typing import Any, TypeAlias, TypedDict, Unpack

from dsh_judgment._client.kinds import check_kind
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import check_state
from dsh_judgment._wrappers.base import Arguments
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Questions, Result, State
from dsh_support.accounts.attribution import in_force

from .connection import DEFAULT_ATTEMPTS, DEFAULT_CONCURRENCY, Sender
from .drivers import afinish_rows, finish_rows
from .run import Run

Tags: TypeAlias = Mapping[str, str] | None


class Options(TypedDict, total=False):
    concurrency: int
    attempts: int
    purpose: str | None
    connection: str | None
    timeout_ms: int | None
    attribution: Tags | Callable[[Any], Tags] | Iterable[Tags]


def ask_many(
    judge: Judge, states: Iterable[State], questions: Questions, **options: Unpack[Options]
) -> Generator[Result | JudgmentError, None, None]:
    """Ask the same questions about many states, from threads, at the pace that the server allows.

    Args:
        judge: Any judge. It needs no `Retrying`, since the run retries by itself.
        states: They are read and copied on your thread, at most 16 times `concurrency` ahead of
            what you have taken. If you stop early, those may have been paid for, and their retries
            go on until the generator is closed or dropped.
        questions: By name, as for `Judge.ask`.

    Keyword Args:
        concurrency (int): The most requests in flight on a connection; 128 by default.
        attempts (int): For each request, the first included; 4 by default.
        purpose (str): As for `Judge.ask`.
        connection (str): As for `Judge.ask`.
        timeout_ms (int): For each attempt.
        attribution (Mapping | Callable | Iterable): One mapping for all states, a function of the
            state, or an iterable with an item for each state.

    Yields:
        A result or an error for each state, in order.

    Raises:
        JudgmentError: A fault of the whole run, such as a dead key or an outage. Every answer that
            was paid for is yielded first, and the error has the usage of the unfinished states.
    """
    check_kind(judge, False, "aask_many")
    run = _plan(judge, states, questions, **options)
    return finish_rows(run, iter(states), run.in_order)


def aask_many(
    judge: AsyncJudge,
    states: Iterable[State] | AsyncIterable[State],
    questions: Questions,
    **options: Unpack[Options],
) -> AsyncGenerator[Result | JudgmentError, None]:
    """`ask_many` for asyncio.

    `states` may be an async iterable, and outcomes keep coming while it waits. Closing the
    generator cancels the requests in flight, so use `contextlib.aclosing` if you may leave early.
    """
    check_kind(judge, True, "ask_many")
    run = _plan(judge, states, questions, **options)
    return afinish_rows(run, states, run.in_order)


def _plan(
    judge: Judge | AsyncJudge,
    states: object,
    questions: Questions,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    attempts: int = DEFAULT_ATTEMPTS,
    purpose: str | None = None,
    connection: str | None = None,
    timeout_ms: int | None = None,
    attribution: Any = None,
) -> Run[State]:
    if isinstance(states, str | Mapping):
        message = "states must be a list or another iterable of states; for one state, use ask"
        raise failure("invalid-request", "validate-request", message)
    if hasattr(states, "iterrows"):
        message = 'a DataFrame yields its column names; give one column, or to_dict("records")'
        raise failure("invalid-request", "validate-request", message)
    checked = check_questions(questions).questions
    block = copy_context()  # The states may be taken after the caller's `attributed` has ended.
    is_for_all = attribution is None or isinstance(attribution, Mapping) or callable(attribution)
    each = repeat(attribution) if is_for_all else iter(attribution)

    def ask_about(state: State) -> Arguments:
        if (given := next(each, ...)) is ...:
            raise ValueError("attribution has fewer items than there are states")
        tags = block.run(in_force, given(state) if callable(given) else given)
        if not isinstance(state, str):
            # A copy, since a source may change its object for the next row before this is sent.
            state = check_state(state).snapshot()
        return Arguments(state, checked, purpose, connection, None, tags)

    return Run(judge, ask_about, Sender(concurrency, attempts, timeout_ms))
