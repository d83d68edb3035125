"""`ask_each` and `choose` keep the caller's keys and options. Checked, never run."""

from collections.abc import Mapping
from enum import Enum
from typing import Literal, assert_type

from dsh_judgment import (
    Abstain,
    AsyncJudge,
    ChoiceAnswer,
    Chosen,
    Judge,
    NoulAnswer,
    ScoreAnswer,
    aask_each,
    achoose,
    ask_each,
    choice,
    choose,
    noul,
    score,
)


class Fate(Enum):
    KEEP = "keep"
    DROP = "drop"


def answers_are_typed_by_the_items_and_the_question(judge: Judge, notes: dict[str, float]) -> None:
    listed = ask_each(judge, "Goal", ["a", "b"], noul("Needed?"), purpose="compact", attempts=2)
    assert_type(listed.answers, Mapping[int, NoulAnswer | Abstain])
    rated = ask_each(judge, "Goal", notes, score("Useful?", ["no", "yes"]))
    assert_type(rated.answers, Mapping[str, ScoreAnswer | Abstain])
    sorted_out = ask_each(judge, "Goal", notes, choice("Keep it?", Fate))
    assert_type(sorted_out.answers["a"], ChoiceAnswer[Fate] | Abstain)


def options_keep_their_type(
    judge: Judge, described: dict[str, str], sizes: list[Literal["s", "l"]]
) -> None:
    assert_type(choose(judge, "Page", "Which?", Fate, always_offer=[Fate.DROP]), Chosen[Fate])
    assert_type(choose(judge, "Page", "Which?", described), Chosen[str])
    assert_type(choose(judge, "Page", "Which?", sizes), Chosen[Literal["s", "l"]])
    assert_type(choose(judge, "Page", "Which?", Fate).is_current("Page", Fate), bool)


async def the_async_twins_are_typed_alike(judge: AsyncJudge) -> None:
    each = await aask_each(judge, "Goal", ("a", "b"), noul("Needed?"))
    assert_type(each.answers[0], NoulAnswer | Abstain)
    assert_type((await achoose(judge, "Page", "Which?", Fate)).answer, ChoiceAnswer[Fate] | Abstain)


def misuses(judge: Judge, async_judge: AsyncJudge) -> None:
    print(choose(judge, "Page", "Which?", Fate).answer.option_id)  # type: ignore
    print(ask_each(judge, "Goal", ["a"], noul("Needed?")).answers["a"])  # type: ignore
    choose(async_judge, "Page", "Which?", Fate)  # type: ignore
    choose(judge, "Page", "Which?", [1, 2])  # type: ignore
    choose(judge, "Page", "Which?", Fate, timeout=5)  # type: ignore
