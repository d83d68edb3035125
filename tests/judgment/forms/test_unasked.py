"""Fields whose bounds, marks or place in the class say that they are no plain question."""

import dataclasses
from dataclasses import InitVar
from typing import Annotated, ClassVar, Literal

import annotated_types
import attrs
import msgspec
import pydantic
import pytest
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema, WithJsonSchema

from dsh_judgment import Ask, Form
from dsh_judgment.testing import FakeJudge

ASK = Ask("Is it?")
Flag = Annotated[bool, ASK]
Chance = Annotated[float, ASK]
NO_DEFAULT = object()


def make(kind, annotation, default=NO_DEFAULT):
    """A class with the fields `first` and `it`."""
    body = {"__annotations__": {"first": Flag, "it": annotation}, "__module__": __name__}
    body |= {} if default is NO_DEFAULT else {"it": default}
    if isinstance(kind, type):
        return type(kind)("One", (kind,), body)
    return kind(type("One", (), body))


PLAIN, MODEL, CHECKED = dataclasses.dataclass, pydantic.BaseModel, pydantic.dataclasses.dataclass
KINDS = [PLAIN, attrs.define, msgspec.Struct, MODEL, CHECKED]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[Chance, Field(ge=0, le=100)],
        Annotated[Chance, Field(ge=-1, le=1)] | None,
        Annotated[Chance, Field(json_schema_extra={"maximum": 10})],
        Annotated[Chance, msgspec.Meta(ge=1, le=5)],
        Annotated[Chance, msgspec.Meta(multiple_of=0.25)],
        Annotated[Chance, annotated_types.Interval(ge=0, le=0.5)],
        Annotated[pydantic.PositiveFloat, ASK],
        Annotated[pydantic.NonNegativeFloat, ASK],
        Annotated[Chance, Field(le=1)],
    ],
)
def test_a_float_on_another_scale_is_refused(kind, annotation):
    with pytest.raises(TypeError, match=r"One\.it: a float holds the probability of yes"):
        Form(make(kind, annotation))


@pytest.mark.parametrize(
    ("kind", "bounded"),
    [
        *((kind, lambda most: Field(ge=0, le=most)) for kind in (PLAIN, MODEL, CHECKED)),
        (
            attrs.define,
            lambda most: attrs.field(
                validator=attrs.validators.optional(
                    [attrs.validators.ge(0), attrs.validators.le(most)]
                )
            ),
        ),
    ],
)
def test_bounds_beside_the_annotation_count_too(kind, bounded):
    with pytest.raises(TypeError, match="le=100"):
        Form(make(kind, Chance, bounded(100)))
    judge = FakeJudge({"first": True, "it": 0.9})
    assert Form(make(kind, Chance, bounded(1))).ask(judge, "x").it == 0.9


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "annotation",
    [
        SkipJsonSchema[bool],
        SkipJsonSchema[Flag] | None,
        Annotated[SkipJsonSchema[bool], Field(description="Is it?")],
        Annotated[Flag, WithJsonSchema(None)],
    ],
)
def test_a_field_that_is_hidden_from_models_is_not_asked(kind, annotation):
    form = Form(make(kind, annotation, False))
    assert list(form.questions) == ["first"]
    assert form.ask(FakeJudge({"first": True}), "x").it is False
    with pytest.raises(TypeError, match=r"hidden from models|from its fields alone"):
        Form(make(kind, annotation))


@pytest.mark.parametrize("kind", [PLAIN, MODEL])
def test_hiding_one_alternative_hides_only_that(kind):
    assert "it" in Form(make(kind, Annotated[bool | SkipJsonSchema[None], ASK], None)).questions
    team = Annotated[Literal["a", "b"] | SkipJsonSchema[Literal["secret"]], ASK]
    assert list(Form(make(kind, team)).questions["it"]["options"]) == ["a", "b"]


@pytest.mark.parametrize("decorator", [PLAIN, CHECKED])
@pytest.mark.parametrize("annotation", [InitVar[Flag], "InitVar[Flag]"])
def test_an_init_var_with_a_prompt_is_asked(decorator, annotation):
    @decorator
    class Ticket:
        first: Flag
        angry: annotation = False

        def __post_init__(self, angry):
            self.priority = "high" if angry else "low"

    assert Form(Ticket).ask(FakeJudge({"first": True, "angry": True}), "x").priority == "high"


def test_an_init_var_without_a_prompt_keeps_its_default():
    assert list(Form(make(PLAIN, InitVar[int], 3)).questions) == ["first"]


@pytest.mark.parametrize(
    "cls",
    [
        *(make(kind, ClassVar[Flag], False) for kind in KINDS),
        make(PLAIN, Flag, dataclasses.field(init=False, default=False)),
        make(CHECKED, Flag, dataclasses.field(init=False, default=False)),
        make(attrs.define, Flag, attrs.field(init=False, default=False)),
        type(MODEL)("One", (MODEL,), {"__annotations__": {"_it": Flag}, "__module__": __name__}),
    ],
)
def test_an_ask_that_would_be_passed_over_is_refused(cls):
    with pytest.raises(TypeError, match=r"One\._?it has a prompt but is no field"):
        Form(cls)
