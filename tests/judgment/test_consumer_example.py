import ast
import sys
from pathlib import Path

import pytest

from dsh_judgment import Client
from dsh_judgment.testing import Abstains, Fails, FakeJudge, FakeServer
from examples import consumer_loop
from examples.consumer_loop import MAX_ASKS, PURPOSE, Step, next_step

GOOD = {"done": 0.1, "target": "e2"}
LOW_SUM = {"done": 0.1, "target": {"e2": 0.95}}


class Page:
    """Shows each text once, and then stays on the last."""

    def __init__(self, *texts, elements=40):
        self.texts = list(texts or ["the basket"])
        self.elements = {f"e{n}": f"button {n}" for n in range(elements)}

    def snapshot(self):
        return self.texts.pop(0) if len(self.texts) > 1 else self.texts[0], self.elements


def judging(*steps):
    return FakeJudge(*steps, purposes=[PURPOSE])


def option_counts(judge):
    return [len(ask.questions["target"]["options"]) for ask in judge.asks]


def test_it_imports_only_the_contract_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(consumer_loop.__file__).read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    assert {m.split(".")[0] for m in modules} - sys.stdlib_module_names == {"dsh_judgment_contract"}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (GOOD, Step("use", "e2")),
        (GOOD | {"done": 0.9}, Step("stop", "the goal is reached")),
        (GOOD | {"done": Abstains("no-answer")}, Step("fall-back", "no-answer")),
        (GOOD | {"target": Abstains()}, Step("fall-back", "refusal")),
        (GOOD | {"target": "none"}, Step("fall-back", "no element stands out")),
        (GOOD | {"target": {"e1": 0.4, "e2": 0.6}}, Step("fall-back", "no element stands out")),
        (Fails("quota-exceeded"), Step("fall-back", "quota-exceeded")),
    ],
)
def test_one_batch_decides(step, expected):
    judge = judging(step)
    assert next_step(judge, Page()) == expected
    assert len(judge.asks) == 1


def test_the_gates_send_nothing():
    newer, unrouted = judging(GOOD), FakeJudge(GOOD)
    newer.api_version = 2
    for judge in (newer, unrouted):
        assert next_step(judge, Page()).action == "fall-back"
        assert not judge.asks


def test_a_low_sum_is_asked_again_with_fewer_options():
    judge = judging(LOW_SUM)
    assert next_step(judge, Page(elements=300)) == Step("fall-back", "distribution-normalized")
    assert option_counts(judge) == [255, 16, 8, 4]


def test_an_answer_about_a_stale_page_is_dropped():
    judge = judging(GOOD, GOOD | {"target": "e7"})
    assert next_step(judge, Page("loading", "loaded")) == Step("use", "e7")
    assert [ask.state for ask in judge.asks] == ["loading", "loaded"]


def test_a_restless_page_costs_a_bounded_number_of_calls():
    judge = judging(GOOD)
    assert next_step(judge, Page(*map(str, range(100)))).action == "fall-back"
    assert len(judge.asks) == MAX_ASKS


def test_it_runs_over_a_real_client():
    with FakeServer(LOW_SUM, GOOD) as server:
        purposes = {"purposes": {PURPOSE: {"connection": "fake"}}}
        with Client(server.config() | purposes) as judge:
            assert next_step(judge, Page()) == Step("use", "e2")
    assert option_counts(server) == [41, 16]
