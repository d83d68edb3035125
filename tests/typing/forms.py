"""A form's uses that must pass, and its misuses, whose ignore comments must be needed."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, assert_type

import attrs
import msgspec
import pydantic

from dsh_judgment import (
    Ask,
    AsyncClient,
    AsyncEscalating,
    AsyncJudge,
    Client,
    Escalating,
    Form,
    Judge,
    Result,
    Thresholds,
    Undecided,
    ask_many,
)


class Team(Enum):
    BILLING = "billing"
    TECHNICAL = "technical"


@dataclass
class Triage:
    team: Annotated[Team | None, Ask("Who?", at_least=0.8, options={Team.BILLING: "Money"})]
    urgent: Annotated[bool, Ask("Today?")]


class Struct(msgspec.Struct):
    urgent: Annotated[bool, Ask("Today?")]


@attrs.frozen
class Attrs:
    urgent: Annotated[bool, Ask("Today?")]


class Model(pydantic.BaseModel):
    urgent: bool = pydantic.Field(description="Today?")


triage = Form(Triage, thresholds=Thresholds.load("thresholds.json"))
judge: Judge = Escalating(Client.preset("local"), Client(), at_least=0.9)
async_judge: AsyncJudge = AsyncEscalating(AsyncClient(), AsyncClient(), at_least=0.9)


async def the_class_comes_back() -> None:
    assert_type(triage, Form[Triage])
    assert_type(triage.ask(judge, "text", purpose="triage"), Triage)
    assert_type((await triage.aask(async_judge, {"text": "Help"})).team, Team | None)
    assert_type(Form(Struct).ask(judge, "text"), Struct)
    assert_type(Form(Attrs).ask(judge, "text"), Attrs)
    assert_type(Form(Model).ask(judge, "text"), Model)
    for outcome in ask_many(judge, ["text"], triage.questions):
        try:
            assert_type(triage.read(outcome), Triage)
        except Undecided as undecided:
            assert_type(undecided.result, Result)


def an_answer_is_misread(filled: Triage) -> None:
    print(triage.ask(judge, "text").team.value)  # type: ignore
    print(triage.ask(judge, "text").urgnet)  # type: ignore
    other: Model = triage.ask(judge, "text")  # type: ignore
    triage.read(filled)  # type: ignore
    print(other)


async def a_form_is_misused(filled: Triage) -> None:
    triage.ask(async_judge, "text")  # type: ignore
    await triage.aask(judge, "text")  # type: ignore
    triage.aask(async_judge, "text")  # type: ignore
    triage.ask("text", judge)  # type: ignore
    triage.questions = {}  # type: ignore
    Form(filled)  # type: ignore
    Form(Triage, thresholds="thresholds.json")  # type: ignore
    Ask("Who?", 0.8)  # type: ignore
    Ask("Who?", at_least="high")  # type: ignore
    Escalating(judge, async_judge, at_least=0.9)  # type: ignore
