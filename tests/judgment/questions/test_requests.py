"""What is refused before sending, and what a fingerprint depends on."""

import json
import subprocess
import sys
from collections import OrderedDict
from enum import StrEnum
from itertools import product
from random import Random
from types import MappingProxyType

import pytest

from dsh_judgment import Client, JudgmentError, choice, noul, score
from tests.judgment.samples import QUESTIONS, TICKET, URL, Team, reply, settings


def nested(depth):
    state = ["leaf"]
    for _ in range(depth - 1):
        state = [state]
    return state


def reordered():
    state = OrderedDict(a=1, b=2)
    state.move_to_end("a")
    return state


def cyclic():
    state = {}
    state["a"] = state["b"] = state
    return state


@pytest.fixture
def refusal(respx_mock, ledger_rows):
    def refused(state=TICKET, questions=QUESTIONS, **options):
        with pytest.raises(JudgmentError) as caught:
            Client(settings()).ask(state, questions, **options)
        assert (caught.value.phase, caught.value.retryable) == ("validate-request", False)
        assert not respx_mock.calls
        assert not ledger_rows()
        return caught.value

    return refused


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (None, "NoneType"),
        (42, "int"),
        (b"bytes", "bytes"),
        ({"x": [float("nan")]}, "NaN"),
        ({"x": float("-inf")}, "infinity"),
        ({"x": {"a", "b"}}, "set"),
        ({"x": 1j}, "complex"),
        ({1: "a", "1": "b"}, "key"),
        ("secret \ud800", "surrogate"),
        (reordered(), "OrderedDict"),
        (cyclic(), "contains itself"),
        (nested(61), "60 levels"),
    ],
    ids=lambda value: value.encode("unicode_escape").decode() if isinstance(value, str) else "",
)
def test_a_state_that_is_not_json(refusal, state, cause):
    error = refusal(state)
    assert (error.code, error.validation.rule) == ("invalid-request", "state-serializable")
    assert cause in str(error)
    assert "secret" not in str(error)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"x": float("nan")}, "NaN"),
        ({"x": [b"bytes"]}, "bytes"),
        ({1: "a"}, "key"),
        ({"x": 1, "y": b"bytes"}, "bytes"),
        (reordered(), "OrderedDict"),
        (cyclic(), "contains itself"),
        ({"x": nested(59)}, "60 levels"),
    ],
)
def test_one_bad_record_among_many(refusal, record, cause):
    records = [{"x": x} for x in (1, 0.5, "a", None, nested(58)) * 10]
    assert Client(settings()).fingerprint(records, QUESTIONS)
    assert cause in str(refusal([*records, record, *records]))


def test_records_count_towards_the_depth(refusal):
    state = [{"id": 1}] * 50
    for _ in range(58):
        state = [state]
    assert Client(settings()).fingerprint(state, QUESTIONS)
    assert "60 levels" in str(refusal([state]))


def test_records_that_are_too_large(refusal):
    wide = dict.fromkeys(map(str, range(10**5)))
    for record in ({"x": "x" * 2**20}, {"x" * 2**20: 1}, wide):
        assert refusal([record] * 10**5).code == "too-large"
        assert refusal([{}, *[record] * 10**5]).code == "too-large"


def mixed_messages(rng):
    def part():
        return rng.choice([{"type": "text", "text": "a"}, {"type": "use", "input": {"n": 1.5}}])

    def message():
        content = rng.choice(["a", None, [part()], [part(), part()]])
        return {"role": "user", "content": content, **rng.choice([{}, {"id": 1}, {"name": "b"}])}

    return [message() for _ in range(300)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (float("nan"), "NaN"),
        (b"bytes", "bytes"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, "base64"),
        (nested(60), "60 levels"),
        (cyclic(), "contains itself"),
    ],
)
def test_a_bad_value_anywhere_among_unlike_records(refusal, bad, cause):
    for rng in map(Random, range(20)):
        state = mixed_messages(rng)
        assert Client(settings()).fingerprint(state, QUESTIONS)
        held = rng.choice(state)
        if isinstance(held["content"], list) and rng.random() < 0.8:
            held["content"].append(bad)
        else:
            held[rng.choice(list(held))] = bad
        assert cause in str(refusal(state))


def test_records_of_many_shapes(refusal):
    events = [{f"field{number % 40}": number} for number in range(800)]
    assert Client(settings()).fingerprint(events, QUESTIONS)
    assert "NaN" in str(refusal([*events, {"field7": float("nan")}]))


def test_unlike_records_and_their_lists_count_towards_the_depth(refusal):
    state = [{"a": [[1]]}, {"a": "text"}, {"b": [[2]]}, {"a": [], "b": 1}] * 50
    for _ in range(56):
        state = [state]
    assert Client(settings()).fingerprint(state, QUESTIONS)
    assert "60 levels" in str(refusal([state]))


def test_a_state_that_is_too_large(refusal):
    shared = ["x" * 1000]
    for _ in range(50):
        shared = [shared, shared]
    for state in ("x" * 2**25, ["x" * 2**20] * 10**5, shared):
        assert refusal(state).code == "too-large"


@pytest.mark.parametrize(
    ("question", "rule", "cause"),
    [
        (choice("P", ["only"]), "choice-arity", "not 1"),
        (choice("P", list(map(str, range(256)))), "choice-arity", "not 256"),
        ({"kind": "choice", "prompt": "P", "options": ["a", "b"]}, "choice-arity", "mapping"),
        (score("P", ["only"]), "score-arity", "not 1"),
        (score("P", list("abcdefghijk")), "score-arity", "not 11"),
        (score("P", "abc"), "score-arity", "list"),
        (score("P", ["a", None]), "question-identity", "NoneType"),
        (choice("P", [1, 2]), "question-identity", "text"),
        (choice("P", ["", "a"]), "question-identity", "empty"),
        (choice("P", [Team.IT, "it"]), "question-identity", "distinct"),
        (choice("P", {"a": {"x": float("nan")}, "b": None}), "question-identity", "NaN"),
        (noul(""), "question-identity", "empty"),
        (noul(None), "question-identity", "NoneType"),
        (noul("P") | {"criteria": {"yes": "Y"}}, "question-identity", "'true'"),
        (noul("P") | {"critera": {}}, "question-identity", "did you mean 'criteria'"),
        ({"kind": "score", "prompt": "P"}, "question-identity", "needs 'levels'"),
        ({"kind": "box", "prompt": "P"}, "question-identity", "'kind'"),
        ("Is it urgent?", "question-identity", "mapping"),
    ],
)
def test_a_bad_question_is_named(refusal, question, rule, cause):
    error = refusal(questions=QUESTIONS | {"bad": question})
    assert (error.validation.rule, error.validation.question_id) == (rule, "bad")
    assert cause in str(error)


def test_other_bad_arguments(refusal):
    assert refusal(questions={}).validation.rule == "questions-nonempty"
    assert refusal(questions=[noul("P")]).validation.rule == "questions-nonempty"
    assert refusal(questions={" ": noul("P")}).validation.rule == "question-identity"
    for timeout_ms in (0, -1, True, "5", float("nan")):
        assert "timeout_ms" in str(refusal(timeout_ms=timeout_ms))
    for attribution in ({"n": 1}, ["a"], {"k": "v" * 9000}):
        assert "attribution" in str(refusal(attribution=attribution))


def test_common_slips_get_their_remedy(refusal):
    assert "under a name" in str(refusal(questions=noul("P")))
    assert "in quotes" in str(refusal(questions={"stars": score("P", [1, 2, 3])}))
    for options in (None, [{"id": "a"}, {"id": "b"}]):
        with pytest.raises(JudgmentError, match="a list of ids"):
            choice("P", options)


def test_json_like_containers_are_sent_as_json(respx_mock):
    class Name(str):
        pass

    route = respx_mock.post(URL).respond(json=reply())
    state = OrderedDict(a=(1, 2.5), b=MappingProxyType({"c": Team.IT}), d=Name("n"), e=nested(59))
    Client(settings()).ask(state, MappingProxyType(QUESTIONS))
    sent = json.loads(route.calls.last.request.content)["state"]
    assert sent == {"a": [1, 2.5], "b": {"c": "it"}, "d": "n", "e": nested(59)}


def test_a_fingerprint_is_the_same_in_every_process():
    arguments = ({"b": 1, "a": ["é"]}, {"q": choice("P", ["x", "y"])})
    program = f"import dsh_judgment as d; print(d.Client({settings()}).fingerprint(*{arguments!a}))"
    elsewhere = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    assert Client(settings()).fingerprint(*arguments) == elsewhere
    # Caches and recordings are stored under it, so the recipe may not drift.
    assert elsewhere == "baa91526bfa62a8b82d342d6ecf4c7935b915e9131084987655ec7c82a3d891a"


def test_a_fingerprint_follows_the_connection_and_the_order():
    def fingerprint(state=TICKET, questions=QUESTIONS, **fields):
        return Client(settings(**fields)).fingerprint(state, questions)

    different = [
        fingerprint(),
        fingerprint({"a": 1, "b": 2}),
        fingerprint({"b": 2, "a": 1}),
        fingerprint(questions=dict(reversed(QUESTIONS.items()))),
        fingerprint(model="jev-1.14.0"),
        fingerprint(baseUrl=URL + "2"),
        fingerprint(protocol="openai-decisions"),
    ]
    assert len(set(different)) == len(different)
    assert fingerprint(timeoutMs=5, credentialRef="UNSET_KEY") == different[0]


def test_an_enum_is_not_taken_for_the_text_that_was_asked_before(respx_mock):
    side = StrEnum("side", ["left", "right"])
    answer = {"type": "choice", "choice": "right", "probabilities": {"left": 0, "right": 1}}
    respx_mock.post(URL).respond(json=reply() | {"answers": {"left": answer}})
    for name, option in product(("left", side.left), ("right", side.right)):
        result = Client(settings()).ask(TICKET, {name: choice("P", ["left", option])})
        assert [type(key) for key in result.answers] == [type(name)]
        assert type(result.answers[name].option_id) is type(option)


@pytest.mark.parametrize("protocol", ["system-one", "openai-decisions"])
def test_questions_edited_in_place_are_asked_as_edited(protocol):
    judge = Client(settings(protocol=protocol))
    batch = {"a": choice("P", ["x", "y"]), "b": score("P", ["lo", "hi"]), "c": noul("P", true="T")}
    options, structured = batch["a"]["options"], {"n": 1}
    edits = [
        lambda: None,
        lambda: options.update(x=options.pop("x")),
        lambda: options.update(x="described"),
        lambda: options.update(z=None),
        lambda: batch["b"]["levels"].reverse(),
        lambda: batch["c"]["criteria"].update(false="F"),
        lambda: batch["c"].update(prompt=structured),
        lambda: structured.update(n=True),
    ]
    seen = set()
    for edit in edits:
        edit()
        # Only a dict is remembered between calls.
        fresh = Client(settings(protocol=protocol)).fingerprint(TICKET, MappingProxyType(batch))
        assert judge.fingerprint(TICKET, batch) == judge.fingerprint(TICKET, batch) == fresh
        seen.add(fresh)
    assert len(seen) == len(edits)
