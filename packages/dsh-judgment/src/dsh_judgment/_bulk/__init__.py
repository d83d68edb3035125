"""Asking the same questions about many states, as fast as the server allows."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping
from contextlib import aclosing, closing
from typing import TypedDict, Unpack

from dsh_judgment._client.kinds import check_kind
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import check_state
from dsh_judgment._wrappers.base import Arguments, check_positive
from dsh_judgment_contract import AsyncJudge, Judge, Questions, State
from dsh_support.accounts.attribution import in_force

from .drivers import afinish_rows, finish_rows
from .run import Outcome, Run

__all__ = ["aask_many", "ask_many"]

DEFAULT_CONCURRENCY = 128
DEFAULT_ATTEMPTS = 4


class Options(TypedDict, total=False):
    concurrency: int
    """The most requests in flight. The run starts lower and finds its own level."""
    attempts: int
    """For each state, the first included. Rate limits have an allowance of their own."""
    purpose: str | None
    connection: str | None
    timeout_ms: int | None
    """For each attempt."""
    attribution: Mapping[str, str] | None


def ask_many(
    judge: Judge, states: Iterable[State], questions: Questions, **options: Unpack[Options]
) -> Generator[Outcome, None, None]:
    """Yield a `Result` or a `JudgmentError` for each state, in order, reading `states` lazily.

    A failure that every state would meet, such as a bad key or a spent quota, stops all sending.
    It is raised once everything that was paid for has been yielded.
    """
    check_kind(judge, False, "aask_many")
    _check_states(states)
    return _in_order(iter(states), plan(judge, questions, ordered=True, **options))


def aask_many(
    judge: AsyncJudge,
    states: Iterable[State] | AsyncIterable[State],
    questions: Questions,
    **options: Unpack[Options],
) -> AsyncGenerator[Outcome, None]:
    """`ask_many` for asyncio. Closing or cancelling it cancels the requests in flight."""
    check_kind(judge, True, "ask_many")
    _check_states(states)
    return _ain_order(states, plan(judge, questions, ordered=True, **options))


def plan(
    judge: Judge | AsyncJudge,
    questions: Questions,
    *,
    ordered: bool = False,
    concurrency: int = DEFAULT_CONCURRENCY,
    attempts: int = DEFAULT_ATTEMPTS,
    purpose: str | None = None,
    connection: str | None = None,
    timeout_ms: int | None = None,
    attribution: Mapping[str, str] | None = None,
) -> Run[State]:
    check_positive(concurrency=concurrency, attempts=attempts)
    if timeout_ms is not None:
        check_positive(timeout_ms=timeout_ms)
    checked = check_questions(questions).questions
    attribution = in_force(attribution)

    def ask_about(state: State) -> Arguments:
        if not isinstance(state, str):
            # A copy, since a source may change its object for the next row before this is sent.
            state = check_state(state).snapshot()
        return Arguments(state, checked, purpose, connection, timeout_ms, attribution)

    return Run(judge, ask_about, concurrency, attempts, ordered=ordered)


def _check_states(states: object) -> None:
    if isinstance(states, str | Mapping):
        message = "states must be a list or another iterable of states; for one state, use ask"
        raise failure("invalid-request", "validate-request", message)
    if hasattr(states, "iterrows"):
        message = 'a DataFrame yields its column names; give one column, or to_dict("records")'
        raise failure("invalid-request", "validate-request", message)


def _in_order(states: Iterable[State], run: Run[State]) -> Generator[Outcome, None, None]:
    with closing(finish_rows(enumerate(states), run)) as batches:
        for finished in batches:
            yield from run.in_order(finished)
    yield from run.leftovers()


async def _ain_order(
    states: Iterable[State] | AsyncIterable[State], run: Run[State]
) -> AsyncGenerator[Outcome, None]:
    async with aclosing(afinish_rows(states, run)) as batches:
        async for finished in batches:
            for outcome in run.in_order(finished):
                yield outcome
    for outcome in run.leftovers():
        yield outcome
