"""No reply yields an answer that breaks a rule, or any exception but `JudgmentError`."""

import json
import re
from math import fsum

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as budget
from hypothesis import strategies as st

from dsh_judgment import Client, JudgmentError
from tests.judgment.samples import QUESTIONS, TICKET, URL, Team, decisions_reply, reply, settings

VALID = {"system-one": reply, "openai-decisions": decisions_reply}
WORDS = st.sampled_from(["it", "facilities", "noul", "choice", "score", "refusal", "0", "\ud800"])
CENTS = st.integers(-2, 102).map(lambda cents: cents / 100)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | CENTS | WORDS
JSON = st.recursive(
    SCALARS, lambda x: st.lists(x, max_size=3) | st.dictionaries(WORDS, x, max_size=3), max_leaves=5
)

pytestmark = pytest.mark.parametrize("protocol", VALID)
quick = budget(max_examples=300, suppress_health_check=list(HealthCheck))


@pytest.fixture
def outcome(respx_mock, protocol):
    judge, route = Client(settings(protocol=protocol)), respx_mock.post(URL)

    def ask(body, status=200):
        route.respond(status, content=body)
        try:
            return judge.ask(TICKET, QUESTIONS)
        except JudgmentError as error:
            str(error).encode()
            return error

    return ask


def assert_sound(result):
    if isinstance(result, JudgmentError):
        assert result.code != "internal"
        return
    urgent, team, mood = (result.answers[name] for name in QUESTIONS)
    distributions = []
    if urgent.kind != "abstain":
        distributions.append([urgent.probability, 1 - urgent.probability])
    if team.kind != "abstain":
        assert list(team.probabilities) == list(Team)
        assert team.probabilities[team.option_id] >= max(team.probabilities.values()) - 1.001e-6
        distributions.append(list(team.probabilities.values()))
    if mood.kind != "abstain":
        _, vexed, livid = mood.probabilities
        assert abs(mood.value - vexed - 2 * livid) <= 0.04 + 2e-9
        distributions.append(mood.probabilities)
    for distribution in distributions:
        assert all(type(p) is float and 0 <= p <= 1 for p in distribution)
        assert abs(fsum(distribution) - 1) <= 0.02 + 2e-9


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@quick
@given(data=st.data())
def test_with_values_replaced_or_removed(outcome, protocol, data):
    body = VALID[protocol]()
    for _ in range(data.draw(st.integers(1, 2))):
        node, key = data.draw(st.sampled_from(list(places(body))))
        if data.draw(st.integers(0, 4)):
            node[key] = data.draw(CENTS | JSON)
        else:
            del node[key]
    assert_sound(outcome(json.dumps(body).encode()))


@quick
@given(start=st.integers(0, 500), cut=st.integers(0, 3), noise=st.binary(max_size=3))
def test_with_bytes_damaged(outcome, protocol, start, cut, noise):
    body = json.dumps(VALID[protocol]()).encode()
    assert_sound(outcome(body[:start] + noise + body[start + cut :]))


@quick
@given(
    status=st.integers(300, 599), key=st.sampled_from(["error", "detail", "message"]), value=JSON
)
def test_with_any_error_body(outcome, status, key, value):
    error = outcome(json.dumps({key: value}).encode(), status)
    assert isinstance(error, JudgmentError)
    assert_sound(error)


def test_a_repeated_key_is_seen_wherever_it_is(outcome, protocol):
    body = VALID[protocol]() | {"id": "a:b"}
    if protocol == "system-one":
        body["answers"]["mood"]["legend"] = {"0": "calm: quite"}
    text = json.dumps(body)
    assert not isinstance(outcome(text.encode()), JudgmentError)
    pairs = list(re.finditer(r'"\w+": ([\d.]+|"\w+")', text[: text.index('"usage"')]))
    assert len(pairs) > 10
    for pair in pairs:
        repeated = f"{text[: pair.end()]}, {pair[0]}{text[pair.end() :]}"
        assert isinstance(outcome(repeated.encode()), JudgmentError), pair[0]
