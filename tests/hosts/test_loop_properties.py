"""The loop's promises, over random conversations through every entry point."""

import itertools
import json
import random
import re
import threading
from dataclasses import dataclass

import pytest
from pydantic_ai.exceptions import ContentFilterError

from dsh_reviewer import FunctionScorer
from tests.hosts import entry_points as hosts
from tests.reviewer.scripted import verdict

pytestmark = pytest.mark.anyio

NUMBERS = itertools.count()


@dataclass
class Step:
    kind: str
    text: str = ""
    ending: str = "stop"
    score: int | None = None
    declines: bool = False
    check: str = "passes"


class Play:
    """An agent for one turn. It writes down what it did, and notices what it is not shown."""

    def __init__(self, chance, checks, settings_file):
        self.checks, self.settings_file, self.has_ended = checks, settings_file, threading.Event()
        self.chance, self.steps, self.receipts, self.forgotten = chance, [], [], []

    def next_step(self, messages):
        shown = repr(messages)
        assert len(shown) < 500_000, "a flood of output reached the agent"
        self.forgotten += [receipt for receipt in self.receipts if receipt not in shown]
        (kind,) = self.chance.choices(["draft", "tool", "outage", "stopped"], [12, 5, 1, 1])
        step = Step(kind)
        if kind == "stopped":
            step.text, step.ending = f"Half {next(NUMBERS)}.", self.chance.choice(STOPS)
        elif kind == "draft":
            step.score = self.chance.choice([None, 95, *self.chance.sample(range(1, 80), 12)])
            step.declines = step.score is not None and self.chance.random() < 0.05
            step.check = self.chance.choice(self.checks)
            if step.check != "passes":
                step.score, step.declines = None, False
            step.text = f"Draft {next(NUMBERS)} worth {step.score} {step.declines} {step.check}"
        # Only the check that hangs has a short time limit, so a busy machine fails no other.
        limit = {"timeoutMs": 1} if step.check == "hangs" else {}
        self.settings_file.write_text(json.dumps(limit))
        self.steps.append(step)
        if kind == "outage":
            raise hosts.OutageError
        return step

    def check(self, turn):
        match turn.reply.split()[-1]:
            case "raises":
                raise OSError
            case "hangs":
                self.has_ended.wait()
        return {"fails": "It is wrong.", "floods": "Wrong. " * 200_000}.get(turn.reply.split()[-1])

    def act(self):
        self.receipts.append(f"receipt {next(NUMBERS)}.")
        return self.receipts[-1]

    def adds_message(self):
        return self.chance.random() < 0.5


CHECKS = ["passes", "passes", "passes", "fails", "fails", "floods", "raises", "hangs"]
STOPS = ["length", "content_filter"]


async def score(messages):
    worth, declines = re.search(r"worth (\w+) (\w+)", messages[-1]["content"]).groups()
    return verdict(int(worth))[:-1] + f', "declines": {declines.lower()}}}'


def goes_back(step):
    is_weak = step.score is not None and step.score < 80 and not step.declines
    return is_weak or step.check in ("fails", "floods")


def due(steps):
    """The answer that these steps have earned, worked out apart from the product."""
    last = steps[-1]
    drafts = [index for index, step in enumerate(steps) if step.kind == "draft"]
    if not drafts or (last.kind == "draft" and not goes_back(last)):
        return last.text
    before = reversed(steps[: drafts[-1] + 1])
    recent = itertools.takewhile(lambda step: step.kind != "tool", before)
    return max(recent, key=lambda step: step.score or 0).text


@pytest.mark.parametrize(("cap", "checks"), [(0, []), (2, []), (5, []), (3, CHECKS)])
@pytest.mark.parametrize(
    "entry_point",
    [
        *(hosts.Run, hosts.AsyncRun, hosts.Review, hosts.Harness),
        *(hosts.LangChain, hosts.PydanticAI, hosts.OpenAIAgents),
    ],
)
async def test_the_loop_keeps_its_promises(entry_point, cap, checks, home):
    chance = random.Random(f"{entry_point.__name__} {cap}")
    options = {"checks": [lambda turn: host.play.check(turn)]} if checks else {}
    host = entry_point(FunctionScorer(score), chance, max_challenges=cap, history=False, **options)
    in_a_row = 0
    try:
        for number in range(30):
            host.play = play = Play(chance, checks or ["passes"], home / "answer-reviewer.json")
            try:
                answer, saved = await host.ask(f"Question {number}")
            except (hosts.OutageError, ContentFilterError):
                assert not any(step.kind == "draft" for step in play.steps), "an answer was lost"
                continue
            finally:
                play.has_ended.set()
            assert not play.forgotten, "an action would be repeated"
            assert all(repr(saved).count(receipt) == 1 for receipt in play.receipts)
            *sent_back, last = (step for step in play.steps if step.kind != "tool")
            in_a_row += len(sent_back) + (answer is None)
            assert in_a_row <= cap, "the cap was exceeded"
            assert all(map(goes_back, sent_back)), "a stop, a refusal or a pass was sent back"
            if answer is not None:  # Otherwise the user edited the prompt during a steer.
                assert in_a_row == cap or not goes_back(last), "the cap came early"
                assert answer == due(play.steps), "the answer is not this question's best"
                in_a_row = 0
    finally:
        await host.close()
