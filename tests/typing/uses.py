"""Uses that mypy and pyright must accept. They are checked, never run."""

from collections.abc import Mapping
from enum import Enum, IntEnum
from typing import Literal, TypedDict, assert_never, assert_type

from dsh_judgment import (
    AsyncCached,
    AsyncClient,
    AsyncRetrying,
    Cached,
    Client,
    Coalescing,
    Retrying,
    choice,
    likeliest_level,
    noul,
    score,
)
from dsh_judgment_contract import AbstainReason, AsyncJudge, Choice, Judge, Result


class Team(Enum):
    BILLING = "billing"
    TECHNICAL = "technical"


class Mood(IntEnum):
    CALM = 1
    FURIOUS = 2


class Ticket(TypedDict):
    text: str


judge: Judge = Cached(Retrying(Coalescing(Client.preset("local", timeout_ms=5))))
async_judge: AsyncJudge = AsyncCached(AsyncRetrying(AsyncClient()))


def an_enum_comes_back_as_that_enum(ticket: Ticket) -> None:
    team = choice("Who?", Team)
    answer = Client().ask(ticket, {"team": team, "urgent": noul("Urgent?")}).answer(team)
    if answer.kind == "choice":
        assert_type(answer.option_id, Team)
        assert_type(answer.probabilities, Mapping[Team, float])
    else:
        assert_type(answer.reason, AbstainReason)


def a_level_comes_back_as_its_member(result: Result) -> None:
    answer = result.answer(score("How upset?", Mood))
    if answer.kind == "score":
        assert_type(likeliest_level(answer, Mood), Mood)


def described_members_keep_their_type(result: Result) -> None:
    answer = result.answer(choice("Who?", {Team.BILLING: "Money", Team.TECHNICAL: None}))
    if answer.kind == "choice":
        assert_type(answer.option_id, Team)


async def a_literal_comes_back_as_that_literal() -> None:
    size: Choice[Literal["s", "l"]] = {
        "kind": "choice",
        "prompt": "Size?",
        "options": {"s": None, "l": "Large"},
    }
    answer = (await async_judge.ask(["a", 1], {"size": size})).answer(size)
    if answer.kind == "choice":
        assert_type(answer.option_id, Literal["s", "l"])


def plain_dicts_are_questions() -> None:
    judge.ask("text", {"q": {"kind": "score", "prompt": "How?", "levels": ["low", {"is": "high"}]}})


def a_score_has_a_level(result: Result) -> None:
    answer = result.answer(score("How?", ["low", "high"]))
    if answer.kind != "abstain":
        assert_type(likeliest_level(answer), int)


def kind_narrows_every_answer(result: Result) -> float:
    answer = result.answers["any"]
    if answer.kind == "noul":
        return answer.probability
    if answer.kind == "choice":
        return answer.probabilities[answer.option_id]
    if answer.kind == "score":
        return answer.value
    if answer.kind == "abstain":
        return 0.0
    assert_never(answer)
