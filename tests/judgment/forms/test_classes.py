"""Each kind of class, with postponed annotations, and the classes that are refused."""

from __future__ import annotations

import dataclasses
import pickle
import sys
from enum import Enum, Flag, IntEnum
from typing import Annotated, ClassVar, Final, Generic, Literal, NewType, Optional, TypeVar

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


@pytest.mark.parametrize(
    ("base", "decorate"),
    [
        (object, dataclasses.dataclass),
        (object, attrs.define),
        (msgspec.Struct, lambda cls: cls),
        (pydantic.BaseModel, lambda cls: cls),
    ],
)
def test_a_name_means_the_nearest_enum_and_not_the_modules(base, decorate):
    Team = Enum("Team", ["NEAR", "FAR"])

    def inner():
        @decorate
        class Local(base):
            class Late(Enum):
                NESTED = "nested"
                OTHER = "other"

            team: Annotated[Team, Ask("Who?")]
            late: Annotated[Late, Ask("Which?")]

        expected = {"team": choice("Who?", Team), "late": choice("Which?", Local.Late)}
        assert Form(Local).questions == expected

    inner()


def test_a_pydantic_dataclass_may_be_local_and_strict():
    Side = Enum("Side", ["LEFT", "RIGHT"])

    @pydantic.dataclasses.dataclass(config={"strict": True})
    class Local:
        side: Annotated[Side, Ask("Which?")]

    assert Form(Local).ask(FakeJudge({"side": Side.RIGHT}), "x").side is Side.RIGHT


class OwnInit(pydantic.BaseModel, alias_generator=str.upper):
    root: Annotated[Team, Ask("Who?")]

    def __init__(self, **values):
        super().__init__(**values)


@pytest.mark.parametrize("cls", [OwnInit, pydantic.RootModel[Annotated[Team, Ask("Who?")]]])
def test_a_model_may_have_a_constructor_of_its_own(cls):
    assert Form(cls).ask(FakeJudge({"root": "technical"}), "x").root is Team.TECHNICAL


T = TypeVar("T")
U = TypeVar("U")
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))


@dataclasses.dataclass
class Box(Generic[T]):
    one: Annotated[Maybe[T], Ask("Which?")]
    logger: ClassVar[OnlyForTypeCheckers]  # noqa: F821


@dataclasses.dataclass
class Pair(Box[U], Generic[T, U]):
    some: Annotated[set[T], Ask("{}?")]


class Settled(Pair[Late, Team]):
    pass


@pytest.mark.parametrize("cls", [Pair[Late, Team], Settled])
def test_type_variables_are_filled_in_for_each_base(cls):
    form = pickle.loads(pickle.dumps(Form(cls)))
    filled = form.ask(FakeJudge({"one": "billing", "some.A": 0.1, "some.B": 0.9}), "x")
    assert (filled.one, filled.some) == (Team.BILLING, {Late.B})


@pytest.mark.skipif(sys.version_info < (3, 12), reason="The syntax is newer.")
def test_the_type_statement_and_type_parameters():
    names = dict(globals())
    body = "type Some[W] = set[W]; it: Annotated[Some[V], WHAT]"
    exec(f"class New[V](msgspec.Struct): {body}", names)
    assert list(Form(names["New"][Late]).questions) == ["it.A", "it.B"]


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
        (Annotated[members(2, Flag), WHAT], "is a Flag; for several members, use a set"),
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


class Undecorated(DataBase):
    leaks: Annotated[bool, WHAT] = False


class Unfinished(pydantic.BaseModel):
    it: Annotated[Missing, WHAT]  # noqa: F821


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (Chain, "Chain.following: .*holds no other form"),
        (NeedsMore, "from its fields alone.*clock"),
        (holding("Missing"), "'Missing' is not defined; define it at the top level"),
        (Unfinished, "'Missing' is not defined; define it at the top level"),
        (Undecorated, "Undecorated.leaks has a prompt but is no field"),
        (Box, "Box.one: .*cannot answer with ~T"),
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
