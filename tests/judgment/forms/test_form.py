import asyncio
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from enum import Enum, IntEnum
from math import nan
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from hypothesis import given, strategies

from dsh_judgment import (
    Ask,
    Cached,
    Client,
    Escalating,
    Form,
    JudgmentError,
    Thresholds,
    Undecided,
    ask_many,
    choice,
    noul,
    score,
)
from dsh_judgment.testing import Abstains, AsyncFakeJudge, Fails, FakeJudge, FakeServer
from tests.typing.third_party_judge import Free, Shrugger, Shrugs


class Team(Enum):
    BILLING = "billing"
    TECHNICAL = "technical"


class Mood(IntEnum):
    FURIOUS = 9
    CALM = 1
    CROSS = 5


@dataclass
class Triage:
    team: Annotated[Team | None, Ask("Who?", at_least=0.8, options={Team.BILLING: "Money"})]
    urgent: Annotated[bool, Ask("Today?", true="It cannot wait", at_least=0.93)]
    mood: Annotated[Mood, Ask("How upset?", options={Mood.FURIOUS: "Shouting"})]


TRIAGE = Form(Triage)
SURE = {"team": Team.BILLING, "urgent": 0.99, "mood": [0.1, 0.2, 0.7]}
FILLED = Triage(Team.BILLING, True, Mood.FURIOUS)


def one_field(kind, ask, **options):
    return Form(make_dataclass("One", [("it", Annotated[kind, ask])]), **options)


def test_the_questions():
    assert TRIAGE.questions == {
        "team": choice("Who?", {Team.BILLING: "Money", Team.TECHNICAL: None}),
        "urgent": noul("Today?", true="It cannot wait"),
        "mood": score("How upset?", ["CALM", "CROSS", "Shouting"]),
    }


def test_one_request_carries_the_callers_options(mode):
    options = {"purpose": "triage", "timeout_ms": 500, "attribution": {"customer": "a"}}
    judge = (AsyncFakeJudge if mode == "async" else FakeJudge)(SURE, purposes=["triage"])
    if mode == "async":
        filled = asyncio.run(TRIAGE.aask(judge, "Help", **options))
    else:
        filled = TRIAGE.ask(judge, "Help", **options)
    assert filled == FILLED
    assert filled.mood is Mood.FURIOUS
    assert [vars(ask) for ask in judge.asks] == [
        {"state": "Help", "questions": TRIAGE.questions, **options}
    ]


@pytest.mark.parametrize("protocol", ["system-one", "openai-decisions"])
def test_over_a_real_client_and_from_its_cache(protocol):
    with FakeServer(SURE) as server, Cached(Client(server.config(protocol))) as judge:
        assert [TRIAGE.ask(judge, "Help"), TRIAGE.ask(judge, "Help")] == [FILLED, FILLED]
        with pytest.raises(JudgmentError, match="nowhere"):
            TRIAGE.ask(judge, "Help", connection="nowhere")
    assert len(server.asks) == 1


def test_a_judge_of_the_wrong_kind_is_refused_before_it_is_paid():
    sync = FakeJudge(SURE)
    with pytest.raises(TypeError, match="aask"):
        TRIAGE.ask(AsyncFakeJudge(SURE), "Help")
    with pytest.raises(TypeError, match=r"form\.ask"):
        asyncio.run(TRIAGE.aask(sync, "Help"))
    assert not sync.asks


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (bool, 0.51, True),
        (bool, 0.5, False),
        (float, 0.25, 0.25),
        (Literal["a", "b"], "b", "b"),
        (Literal["a"] | Literal["b", "a"], "a", "a"),
        (Literal[1, 2], "2", 2),
        (Literal[Team.BILLING, "other"], "billing", Team.BILLING),
        (Literal["a", "b", None], Abstains(), None),
        (Mood, [0.45, 0.1, 0.45], Mood.CALM),
        (Mood | None, Abstains(), None),
    ],
)
def test_what_each_type_holds(kind, answer, value):
    held = one_field(kind, Ask("What?")).ask(FakeJudge({"it": answer}), "x").it
    assert (held, type(held)) == (value, type(value))


@pytest.mark.parametrize("kind", [list[Team], set[Team], frozenset[Team], tuple[Team, ...]])
def test_a_collection_holds_the_members_judged_true(kind):
    form = one_field(kind | None, Ask("Who?", at_least=0.8))
    held = form.ask(FakeJudge({"it.billing": 0.1, "it.technical": 0.9}), "x").it
    assert (list(held), type(held)) == ([Team.TECHNICAL], kind.__origin__)
    assert form.ask(FakeJudge({"it.billing": 0.4, "it.technical": 0.9}), "x").it is None


def test_a_collection_names_each_member_in_its_prompt():
    plain = one_field(list[Literal["a", "b"]], Ask("Which?", options={"b": "The second"}))
    assert plain.questions == {
        "it.a": noul('Which?\nDoes "a" apply?'),
        "it.b": noul('Which?\nDoes "b" apply?', true="The second"),
    }
    worded = one_field(set[Team], Ask("{It} needs the {} team"))
    assert worded.questions["it.billing"] == noul("{It} needs the billing team")


def test_members_may_describe_themselves():
    class Documented(Enum):
        """Not a member's description."""

        A = "a"
        B = "b"
        description = "c"

    class Described(Enum):
        A = "a"
        B = "b"

        @property
        def description(self):
            return f"The letter {self.name}"

    Documented.A.__doc__ = "The first"
    options = one_field(Documented, Ask("Which?")).questions["it"]["options"]
    assert list(options.values()) == ["The first", None, None]
    options = one_field(Described, Ask("Which?", options={Described.A: "Mine"})).questions["it"]
    assert list(options["options"].values()) == ["Mine", "The letter B"]


@given(strategies.integers(0, 100), strategies.integers(0, 100))
def test_a_noul_is_decided_exactly_from_its_threshold_on_either_side(yes, at_least):
    form = one_field(bool | None, Ask("Is it?", at_least=at_least / 100))
    expected = yes > 50 if max(yes, 100 - yes) >= at_least else None
    assert form.ask(FakeJudge({"it": yes / 100}), "x").it is expected


@pytest.mark.parametrize("team", [Abstains(), {"billing": 0.79, "technical": 0.21}])
def test_an_undecided_field_is_none_if_its_type_allows(team):
    assert TRIAGE.ask(FakeJudge(SURE | {"team": team}), "x") == Triage(None, True, Mood.FURIOUS)


@pytest.mark.parametrize(("urgent", "why"), [(Abstains(), "abstained"), (0.1, "0.9, does not")])
def test_otherwise_it_raises_with_the_field_and_the_result(urgent, why):
    with pytest.raises(Undecided, match=f"Triage.urgent is undecided: .*{why}") as caught:
        TRIAGE.ask(FakeJudge(SURE | {"urgent": urgent}), "x")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.field, str(copy)) == ("urgent", str(caught.value))
    assert copy.result.answers["team"].option_id is Team.BILLING


def test_a_default_is_never_a_guess():
    with pytest.raises(Undecided):
        Form(make_dataclass("One", [("it", Annotated[bool, Ask("Is it?")], True)])).ask(
            FakeJudge({"it": Abstains()}), "x"
        )


def test_reading_the_outcomes_of_many_states():
    judge = FakeJudge(lambda ask: Fails("invalid-response") if ask.state == "bad" else SURE)
    good, bad = ask_many(judge, ["good", "bad"], TRIAGE.questions)
    assert TRIAGE.read(good) == FILLED
    with pytest.raises(JudgmentError, match="scripted"):
        TRIAGE.read(bad)


def test_a_pickled_form_reads_a_pickled_result_of_a_wider_batch():
    result = FakeJudge(SURE | {"spam": 0}).ask("x", {"spam": noul("Spam?"), **TRIAGE.questions})
    form, result = pickle.loads(pickle.dumps((TRIAGE, result)))
    assert form.read(result) == FILLED


def test_two_fields_may_ask_the_same_question():
    today = Ask("Today?")
    fields = [("urgent", Annotated[bool, today]), ("chance", Annotated[float, today])]
    form = Form(make_dataclass("Twice", fields))
    result = FakeJudge({"urgent": 0.9, "chance": 0.8}).ask("x", form.questions)
    assert vars(form.read(pickle.loads(pickle.dumps(result)))) == {"urgent": True, "chance": 0.8}


class Constant(Shrugger):
    """A judge that knows only the contract, and validates nothing."""

    def __init__(self, probability):
        self.answer = SimpleNamespace(kind="noul", probability=probability, confidence=None)

    def ask(self, state, questions, **options):
        return Shrugs(dict.fromkeys(questions, self.answer), "", Free())


@pytest.mark.parametrize(("yes", "held"), [(0.95, True), (0.05, False), (0.6, None), (nan, None)])
def test_a_judge_of_your_own_alone_and_when_escalated_to(yes, held):
    form = one_field(bool | None, Ask("Is it?", at_least=0.9))
    assert form.ask(Constant(yes), "x").it is held
    assert form.ask(Escalating(Constant(nan), Constant(yes), at_least=0.9), "x").it is held
    assert form.read(Shrugger().ask("x", form.questions)).it is None


def test_only_a_result_is_read():
    with pytest.raises(TypeError, match="takes a judge's Result, not a dict"):
        TRIAGE.read({"answers": {}})


def test_a_result_from_other_questions_is_refused_even_under_the_same_names():
    result = FakeJudge(SURE).ask("x", {**TRIAGE.questions, "urgent": noul("Can it wait?")})
    with pytest.raises(ValueError, match="does not answer Triage's question 'urgent'"):
        TRIAGE.read(result)


def saved(question, **cuts):
    entry = {"question": question, **cuts}
    document = {"version": 1, "model": "fake", "precision": 0.9, "questions": {"it": entry}}
    Path("saved.json").write_text(json.dumps(document))
    return Thresholds.load("saved.json")


@pytest.mark.parametrize(
    ("cuts", "at_least", "held"),
    [
        ({"yes": 0.9, "no": 0.3}, None, [False, None, None, True]),
        ({"yes": 0.9, "no": 0.3}, 0.8, [None, None, None, True]),
        ({"yes": 0.2}, None, [None, None, True, True]),
        ({"no": 1.0}, None, [False, False, None, None]),
        ({}, None, [None] * 4),
    ],
)
def test_each_side_of_a_noul_has_its_own_saved_threshold(cuts, at_least, held):
    thresholds = saved(noul("Is it?"), **cuts)
    form = one_field(bool | None, Ask("Is it?", at_least=at_least), thresholds=thresholds)
    assert [form.ask(FakeJudge({"it": p}), "x").it for p in (0.3, 0.31, 0.89, 0.9)] == held


def test_saved_thresholds_hold_for_one_question_and_one_model():
    thresholds = saved(choice("Who?", ["billing", "technical"]), top=0.7)
    form = one_field(Team | None, Ask("Who?"), thresholds=thresholds)
    judge = FakeJudge(*({"it": {"billing": p, "technical": 1 - p}} for p in (0.7, 0.69)))
    assert [form.ask(judge, "x").it, form.ask(judge, "x").it] == [Team.BILLING, None]
    with pytest.raises(JudgmentError, match="model 'fake', not 'other'"):
        form.ask(FakeJudge(model="other"), "x")
    with pytest.raises(JudgmentError, match="its prompt is different"):
        one_field(Team, Ask("Whose?"), thresholds=thresholds)
    with pytest.raises(TypeError, match=r"Thresholds\.load"):
        Form(Triage, thresholds="saved.json")


def test_a_dataclass_imports_neither_pydantic_nor_attrs():
    program = """
import dataclasses, sys, typing
from dsh_judgment import Ask, Form
Form(dataclasses.make_dataclass("One", [("it", typing.Annotated[bool, Ask("Is it?")])]))
print({"pydantic", "attr", "attrs", "tenacity"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
