"""Asking the same questions about many states, as fast as the server allows."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import aclosing, closing
from contextvars import copy_context
from typing import Any, TypeAlias, TypedDict, Unpack

from dsh_judgment._client.kinds import check_kind
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import check_state
from dsh_judgment._wrappers.base import Arguments, check_positive
from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError, Questions, Result, State
from dsh_support.accounts.attribution import in_force

from .connection import RowOutcome
from .drivers import afinish_rows, finish_rows
from .run import Item, Run

__all__ = ["aask_many", "ask_many"]

DEFAULT_CONCURRENCY = 128
DEFAULT_ATTEMPTS = 4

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
            what you have taken. If you stop early, those may have been paid for.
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
    _check_states(states)
    return in_order(iter(states), _plan(judge, questions, **options))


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
    _check_states(states)
    return ain_order(states, _plan(judge, questions, **options))


def _plan(
    judge: Judge | AsyncJudge,
    questions: Questions,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    attempts: int = DEFAULT_ATTEMPTS,
    purpose: str | None = None,
    connection: str | None = None,
    timeout_ms: int | None = None,
    attribution: Tags | Callable[[Any], Tags] | Iterable[Tags] = None,
) -> Run[State]:
    check_positive(concurrency=concurrency, attempts=attempts)
    if timeout_ms is not None:
        check_positive(timeout_ms=timeout_ms)
    checked = check_questions(questions).questions
    # The states may be taken after the caller's `attributed` block has ended.
    tags_of, block = _tagger(attribution), copy_context()

    def ask_about(state: State) -> Arguments:
        tags = block.run(in_force, tags_of(state))
        if not isinstance(state, str):
            # A copy, since a source may change its object for the next row before this is sent.
            state = check_state(state).snapshot()
        return Arguments(state, checked, purpose, connection, timeout_ms, tags)

    return Run(judge, ask_about, concurrency, attempts, ordered=True)


def _tagger(given: Tags | Callable[[Any], Tags] | Iterable[Tags]) -> Callable[[State], Tags]:
    if given is None or isinstance(given, Mapping):
        return lambda _: given
    if callable(given):
        return given
    each = iter(given)

    def next_tags(_: State) -> Tags:
        try:
            return next(each)
        except StopIteration:
            raise ValueError("attribution has fewer items than there are states") from None

    return next_tags


def _check_states(states: object) -> None:
    if isinstance(states, str | Mapping):
        message = "states must be a list or another iterable of states; for one state, use ask"
        raise failure("invalid-request", "validate-request", message)
    if hasattr(states, "iterrows"):
        message = 'a DataFrame yields its column names; give one column, or to_dict("records")'
        raise failure("invalid-request", "validate-request", message)


def in_order(states: Iterable[Item], run: Run[Item]) -> Generator[RowOutcome, None, None]:
    with closing(finish_rows(enumerate(states), run)) as batches:
        for finished in batches:
            yield from run.in_order(finished)
    yield from run.leftovers()


async def ain_order(
    states: Iterable[Item] | AsyncIterable[Item], run: Run[Item]
) -> AsyncGenerator[RowOutcome, None]:
    async with aclosing(afinish_rows(states, run)) as batches:
        async for finished in batches:
            for outcome in run.in_order(finished):
                yield outcome
    for outcome in run.leftovers():
        yield outcome
