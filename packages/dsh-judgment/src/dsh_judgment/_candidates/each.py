"""One question about each of many items."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, Unpack, overload

from dsh_judgment._client.kinds import check_kind
from dsh_judgment._errors import bad_request, bad_state
from dsh_judgment._questions.builders import K
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import check_state
from dsh_judgment_contract import (
    Abstain,
    AsyncJudge,
    Choice,
    ChoiceAnswer,
    Judge,
    JudgmentError,
    Noul,
    NoulAnswer,
    Question,
    Score,
    ScoreAnswer,
    State,
    Usage,
)
from dsh_support.drivers import Flow, arun, run

from .packing import Asker, Options, name_subject

if TYPE_CHECKING:
    import typing_extensions

    # The default is for a sequence of items, which leaves the key unsolved.
    Key = typing_extensions.TypeVar("Key", default=int)
else:
    Key = TypeVar("Key")
A = TypeVar("A", covariant=True)
Name = TypeVar("Name")
Items: TypeAlias = Mapping[Key, object] | Sequence[object]


@dataclass(frozen=True)
class Each(Generic[Name, A]):
    """What `ask_each` returns.

    Attributes:
        answers: Each item's answer or abstention, by its key or index, in the items' order.
        usage: The total of every request, including any that was rejected.
        rejected: The error of each item whose numbers did not agree, as happens when a server
            rounds them. In `answers`, such an item abstains with `no-answer`.
    """

    answers: Mapping[Name, A | Abstain]
    usage: Usage
    rejected: Mapping[Name, JudgmentError]


@overload
def ask_each(
    judge: Judge, state: State, items: Items[Key], question: Noul, **options: Unpack[Options]
) -> Each[Key, NoulAnswer]: ...
@overload
def ask_each(
    judge: Judge, state: State, items: Items[Key], question: Choice[K], **options: Unpack[Options]
) -> Each[Key, ChoiceAnswer[K]]: ...
@overload
def ask_each(
    judge: Judge, state: State, items: Items[Key], question: Score, **options: Unpack[Options]
) -> Each[Key, ScoreAnswer]: ...
def ask_each(
    judge: Judge, state: State, items: Items[Any], question: Question, **options: Unpack[Options]
) -> Each[Any, Any]:
    """Ask one question about each item, sending the shared state only once in each request.

    Each item goes into a question of its own, whose prompt is `{"question": ..., "item": ...}`.
    Requests are filled to the connection's limits, and one that is `too-large` is divided.

    Args:
        judge: Any judge. Requests to it are paced and retried as by `ask_many`.
        state: What all items are judged against, such as a query or a goal.
        items: A mapping or a list, of anything that a state can hold except images.
        question: A noul, a choice or a score, which speaks of "the item".
        **options: `purpose`, `connection`, `timeout_ms` and `attribution` as for `Judge.ask`, and
            `concurrency` and `attempts` as for `ask_many`.

    Returns:
        An answer or an abstention for every item, and the usage of all requests.

    Raises:
        JudgmentError: A request failed for good, an item does not fit even when sent alone, or
            more than a tenth of the items, rounded up, were `rejected`. It names the item where it
            can, and carries the usage of all requests.
    """
    check_kind(judge, False, "aask_each")
    return run(_each(Asker(judge, state, **options), items, question))


@overload
async def aask_each(
    judge: AsyncJudge, state: State, items: Items[Key], question: Noul, **options: Unpack[Options]
) -> Each[Key, NoulAnswer]: ...
@overload
async def aask_each(
    judge: AsyncJudge,
    state: State,
    items: Items[Key],
    question: Choice[K],
    **options: Unpack[Options],
) -> Each[Key, ChoiceAnswer[K]]: ...
@overload
async def aask_each(
    judge: AsyncJudge, state: State, items: Items[Key], question: Score, **options: Unpack[Options]
) -> Each[Key, ScoreAnswer]: ...
async def aask_each(
    judge: AsyncJudge,
    state: State,
    items: Items[Any],
    question: Question,
    **options: Unpack[Options],
) -> Each[Any, Any]:
    """`ask_each` for an async judge. Cancelling it cancels the requests in flight."""
    check_kind(judge, True, "ask_each")
    return await arun(_each(Asker(judge, state, **options), items, question))


def _each(asker: Asker, items: Items[Any], question: Any) -> Flow[Each[Any, Any]]:
    check_questions({"question": question})
    by_key = _by_key(items)
    # A key may be private, and a question's name can reach the ledger.
    keys = {f"item_{index}": key for index, key in enumerate(by_key)}
    questions = {
        name: question | {"prompt": {"question": question["prompt"], "item": _plain(key, by_key)}}
        for name, key in keys.items()
    }
    answers = yield from asker.ask(questions, "item", keys)
    by_callers_key = dict(zip(by_key, answers.values(), strict=True))
    return Each(by_callers_key, asker.bill.usage(), asker.rejected)


def _by_key(items: object) -> Mapping[Any, object]:
    # A set has no order, a DataFrame yields its columns, and a Series has an index of its own.
    is_unclear = isinstance(items, str | bytes | Set) or any(
        hasattr(items, name) for name in ("columns", "iloc")
    )
    if is_unclear or not isinstance(items, Iterable):
        detail = f"items must be a list or a mapping, not a {type(items).__name__}; convert it"
        raise bad_request("questions-nonempty", None, detail)
    if not (by_key := dict(items if isinstance(items, Mapping) else enumerate(items))):
        raise bad_request("questions-nonempty", None, "there are no items; give at least one")
    return by_key


def _plain(key: object, by_key: Mapping[Any, object]) -> object:
    """A copy of an item as JSON. It is checked inside a list, since it may be a number."""
    try:
        checked = check_state([by_key[key]])
        if checked.images:
            raise bad_state("only a state can hold an image; use ask_many, with a state for each")
        [item] = checked.snapshot()
    except JudgmentError as error:
        name_subject(error, "item", key)
        raise
    return item
