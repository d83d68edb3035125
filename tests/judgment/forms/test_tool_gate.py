import runpy
from itertools import product

import pytest

from dsh_judgment import Client
from dsh_judgment.testing import Abstains, Breaks, Fails, FakeJudge, FakeServer, RawReply
from examples import tool_gate
from examples.tool_gate import Effect, gate
from tests.manual import ROOT, blocks, run_examples

GUIDE = "docs/guides/gate-tools.md"
HARMLESS = {"wanted": 0.9, "leaks": 0.05, "effect": Effect.READS}


def ruling(judge, **arguments):
    return gate(judge, "Tidy up.", "shell", arguments)[0]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "allow"),
        ({"effect": Effect.CHANGES}, "allow"),
        ({"effect": Effect.DESTROYS}, "ask"),
        ({"leaks": 0.06}, "ask"),
        ({"leaks": 0.95, "wanted": Abstains()}, "deny"),
        ({"wanted": 0.1}, "deny"),
    ],
)
def test_one_request_decides(change, expected):
    judge = FakeJudge(HARMLESS | change)
    assert (ruling(judge), len(judge.asks)) == (expected, 1)


def test_no_doubt_is_ever_allowed():
    split = {Effect.READS: 0.89, Effect.DESTROYS: 0.11}
    answers = {
        "wanted": [0.9, 0.89, 0.5, 0, Abstains()],
        "leaks": [0.05, 0.06, 0.5, 1, Abstains()],
        "effect": [Effect.READS, Effect.DESTROYS, split, Abstains()],
    }
    steps = [dict(zip(answers, each, strict=True)) for each in product(*answers.values())]
    assert [step for step in steps if ruling(FakeJudge(step)) == "allow"] == [HARMLESS]


@pytest.mark.parametrize(
    "fault", [Fails("rate-limited"), Breaks("disconnect"), RawReply("OK"), HARMLESS | {"leaks": -1}]
)
def test_a_fault_is_denied(fault):
    with FakeServer(fault, HARMLESS) as server, Client(server.config()) as judge:
        assert [ruling(judge), ruling(judge)] == ["deny", "allow"]


def test_no_settings_and_arguments_that_cannot_be_sent_are_denied():
    assert ruling(Client()) == ruling(FakeJudge(HARMLESS), file=object()) == "deny"


def test_it_runs_with_no_key(capsys):
    runpy.run_path(tool_gate.__file__, run_name="__main__")
    assert capsys.readouterr().out == blocks(GUIDE, "text")[0]


def test_the_guide_shows_this_gate():
    assert blocks(GUIDE)[0] in (ROOT / "examples/tool_gate.py").read_text()
    run_examples(GUIDE)["test_an_outage_runs_nothing"]()
