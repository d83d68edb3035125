"""Each kind of class, with postponed annotations, and the classes that are refused."""

from __future__ import annotations

import dataclasses
from enum import Enum, Flag, IntEnum
from typing import Annotated, ClassVar, Final, Literal, NewType, Optional

import attrs
import msgspec
import pydantic
import pytest
from typing_extensions import TypeAliasType

from dsh_judgment import Ask, Form, choice, noul
from dsh_judgment.testing import Abstains, FakeJudge

from .test_form import Team

Urgent = TypeAliasType("Urgent", Annotated[bool, Ask("Today?")])


@dataclasses.dataclass(frozen=True)
class DataBase:
    urgent: Urgent
    shared: ClassVar[int] = 1


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Data(DataBase):
    team: Annotated[Team, Ask("Who?", at_least=0.8)] | None = None
    notes: list[str] = dataclasses.field(init=False, default_factory=list)


class StructBase(msgspec.Struct, frozen=True):
    urgent: Urgent = msgspec.field(name="isUrgent")


class Struct(StructBase, frozen=True, kw_only=True, rename="upper"):
    team: Annotated[Team | None, msgspec.Meta(description="Who?"), Ask(at_least=0.8)]


@attrs.frozen
class AttrsBase:
    urgent: Urgent = attrs.field(alias="is_urgent")


@attrs.frozen(kw_only=True)
class Attrs(AttrsBase):
    team: Annotated[Optional[Team], Ask("Who?", at_least=0.8)]  # noqa: UP045
    notes: str = attrs.field(init=False, default="")


class ModelBase(pydantic.BaseModel, frozen=True, strict=True, extra="forbid"):
    urgent: Urgent = pydantic.Field(alias="team", description="Ask's prompt comes first")


class Model(ModelBase):
    team: Annotated[Team | None, Ask(at_least=0.8)] = pydantic.Field(
        description="Who?", validation_alias=pydantic.AliasPath("route", 0)
    )
    _notes: str = ""


@pydantic.dataclasses.dataclass(frozen=True)
class Validated:
    urgent: Annotated[bool, pydantic.Field(description="Today?", alias="isUrgent")]
    team: Annotated[Team, Ask("Who?", at_least=0.8)] | None


@pytest.mark.parametrize("cls", [Data, Struct, Attrs, Model, Validated])
def test_every_kind_of_class_asks_and_holds_the_same(cls):
    form = Form(cls)
    expected = {"urgent": noul("Today?"), "team": choice("Who?", Team)}
    assert list(form.questions.items()) == list(expected.items())
    even = {"billing": 0.5, "technical": 0.5}
    for answer, team in (("billing", Team.BILLING), (even, None), (Abstains(), None)):
        filled = form.ask(FakeJudge({"urgent": 0.9, "team": answer}), "x")
        assert (type(filled), filled.urgent, filled.team) == (cls, True, team)


class Early(pydantic.BaseModel):
    late: Annotated[Late, Ask("Which?")]


Late = Enum("Late", ["A", "B"])


def test_a_model_may_name_a_type_that_is_defined_after_it():
    assert Form(Early).ask(FakeJudge({"late": Late.B}), "x").late is Late.B


def holding(annotation):
    return dataclasses.make_dataclass("One", [("it", annotation)])


def test_final_and_new_types_are_seen_through():
    form = Form(holding(Final[Annotated[NewType("Chance", float), Ask("Is it?")]]))
    assert form.ask(FakeJudge({"it": 0.3}), "x").it == 0.3


def members(count, kind=Enum):
    return kind("Many", [f"M{number}" for number in range(count)])


WHAT = Ask("What?")


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        (Annotated[str, WHAT], "cannot answer with str"),
        (str, "cannot answer with str"),
        (Annotated[int | None, WHAT], "cannot answer with int"),
        (Annotated[list[str], WHAT], "cannot answer with str"),
        (Annotated[list, WHAT], "cannot answer with list"),
        (Annotated[tuple[Team, Team], WHAT], "cannot answer with tuple"),
        (Annotated[list[list[Team]], WHAT], "cannot answer with list"),
        (Annotated[Data, WHAT], "holds no other form"),
        (Annotated[members(2, Flag), WHAT], "cannot answer with Many"),
        (Annotated[bool | Team, WHAT], "one type"),
        (Annotated[None, WHAT], "one type"),
        (Annotated[members(256), WHAT], "2 to 255 options, not 256"),
        (Annotated[set[members(256)], WHAT], "1 to 255 members, not 256"),
        (Annotated[members(11, IntEnum), WHAT], "2 to 10 levels, not 11"),
        (Annotated[Literal["only"], WHAT], "not 1"),
        (Annotated[Literal[1, "1"], WHAT], "same text"),
        (bool, "no prompt"),
        (Annotated[bool, "Is it?"], "no prompt"),
        (Annotated[bool, Ask(0.9)], "must be text"),
        (Annotated[Urgent, Ask(at_least=0.9)], "more than one Ask"),
        (Annotated[Team, Ask("Who?", options={"billing": "Money"})], "'billing', which is not"),
        (Annotated[Team, Ask("Who?", options=["billing"])], "maps members to descriptions"),
        (Annotated[Team, Ask("Who?", true="Yes")], "give options"),
        (Annotated[bool, Ask("Is it?", options={})], "give true and false"),
        (Annotated[list[Team], Ask({"ask": "Who?"})], "must be text"),
        (Annotated[list[Team | None], WHAT], "whole collection"),
        (list[Annotated[Team, WHAT]], "whole collection"),
    ],
)
def test_a_field_that_cannot_be_asked_is_named_when_the_form_is_made(annotation, words):
    with pytest.raises(TypeError, match=rf"^One\.it: .*{words}"):
        Form(holding(annotation))


def test_the_largest_enum_is_taken():
    assert len(Form(holding(Annotated[members(255), WHAT])).questions["it"]["options"]) == 255


@dataclasses.dataclass
class Chain:
    following: Annotated[Chain | None, WHAT]


@dataclasses.dataclass
class NeedsMore:
    urgent: Urgent
    clock: dataclasses.InitVar[float]


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (Chain, "Chain.following: .*holds no other form"),
        (NeedsMore, "from its fields alone.*clock"),
        (holding("Missing"), "'Missing' is not defined; define it at the top level"),
        (dataclasses.make_dataclass("Empty", []), "no field"),
        (dict, "put @dataclass above it"),
        (DataBase(True), "from a class"),
    ],
)
def test_a_class_that_is_no_form(cls, words):
    with pytest.raises(TypeError, match=words):
        Form(cls)


@pytest.mark.parametrize("at_least", [-0.1, 80, float("nan"), True, "0.9"])
def test_a_threshold_is_a_probability(at_least):
    with pytest.raises(ValueError, match="from 0 to 1"):
        Ask("Is it?", at_least=at_least)
