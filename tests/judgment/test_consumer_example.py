import pytest

from dsh_judgment import Client
from dsh_judgment.testing import Abstains, Fails, FakeJudge, FakeServer
from examples.consumer_loop import MAX_LOOKS, PURPOSE, Step, next_step


class Page:
    """Shows each text once, and then stays on the last."""

    def __init__(self, *texts, elements=40):
        self.texts = list(texts or ["the basket"])
        self.elements = {f"e{n}": f"button {n}" for n in range(elements)}

    def snapshot(self):
        return self.texts.pop(0) if len(self.texts) > 1 else self.texts[0], self.elements


def judging(*steps):
    return FakeJudge(*steps, purposes=[PURPOSE])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"choice": "e2"}, Step("use", "e2")),
        ({"choice": "done"}, Step("stop", "the goal is reached")),
        ({"choice": Abstains()}, Step("fall-back", "refusal")),
        ({"choice": "none"}, Step("fall-back", "no element stands out")),
        ({"choice": {"e1": 0.4, "e2": 0.6}}, Step("fall-back", "no element stands out")),
        (Fails("quota-exceeded"), Step("fall-back", "quota-exceeded")),
    ],
)
def test_one_request_decides(step, expected):
    judge = judging(step)
    assert next_step(judge, Page()) == expected
    assert len(judge.asks) == 1


def test_an_unknown_purpose_sends_nothing():
    judge = FakeJudge(purposes=[])
    assert next_step(judge, Page()) == Step("fall-back", "unknown-purpose")
    assert not judge.asks


def test_an_answer_about_a_stale_page_is_dropped():
    judge = judging({"choice": "e2"}, {"choice": "e7"})
    assert next_step(judge, Page("loading", "loaded")) == Step("use", "e7")
    assert [ask.state for ask in judge.asks] == ["loading", "loaded"]


def test_a_restless_page_costs_a_bounded_number_of_calls():
    judge = judging({"choice": "e2"})
    assert next_step(judge, Page(*map(str, range(100)))).action == "fall-back"
    assert len(judge.asks) == MAX_LOOKS


@pytest.mark.parametrize("elements", [40, 300])
def test_the_last_element_is_found_on_a_server_whose_long_sums_drift(elements):
    right = f"e{elements - 1}"

    def play(ask):
        if "choice" in ask.questions:
            is_long = len(ask.questions["choice"]["options"]) > 16
            return {"choice": {right: 0.95 if is_long else 1}}
        return {name: float(right in str(each)) for name, each in ask.questions.items()}

    with FakeServer(play) as server:
        purposes = {"purposes": {PURPOSE: {"connection": "fake"}}}
        with Client(server.config() | purposes) as judge:
            assert next_step(judge, Page(elements=elements)) == Step("use", right)
    assert {"done", "none"} < server.asks[-1].questions["choice"]["options"].keys()
