"""The local protocol on the real google/flan-t5-base."""

import json
import shlex
import subprocess
import sys

import pytest

from benchmarks import local as benchmark
from dsh_judgment import Client, choice, likeliest_level, noul, score
from tests.manual import blocks, run_examples

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]

PAGE = "docs/guides/local-model.md"
ANGRY = (
    "You charged my card twice this month and my rent is due tomorrow. "
    "This is outrageous. I need a refund immediately!"
)
CALM = "Hi, could you tell me when my parcel will be delivered? No rush, thanks!"
QUESTIONS = {
    "team": choice("Which team should handle this ticket?", ["billing", "shipping", "technical"]),
    "urgent": noul("The ticket is urgent"),
    "mood": score("How does the customer feel?", ["calm", "annoyed", "furious"]),
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with Client.preset("local", home=tmp_path_factory.mktemp("home")) as client:
        yield client


@pytest.mark.parametrize(
    ("ticket", "expected"),
    [
        (ANGRY, ("billing", True, 2)),
        (CALM, ("shipping", False, 0)),
        ({"id": 7, "ticket": {"body": CALM}}, ("shipping", False, 0)),
    ],
)
def test_support_tickets(judge, ticket, expected):
    team, urgent, mood = judge.ask(ticket, QUESTIONS).answers.values()
    assert (team.option_id, urgent.probability > 0.5, likeliest_level(mood)) == expected


def test_criteria_are_the_right_way_round(judge):
    criteria = {"true": "They want money back", "false": "They want something else"}
    question = {"kind": "noul", "prompt": "Is this a refund request?", "criteria": criteria}
    angry, calm = (judge.ask(t, {"q": question}).answers["q"].probability for t in (ANGRY, CALM))
    assert calm < 0.5 < angry


def test_one_of_255_options(judge):
    colours = "red blue green yellow black white purple orange pink brown grey gold silver tan teal"
    goods = "hat sofa lamp bike kettle tent mug rug desk scarf clock boat phone chair bag pen drum"
    products = [f"{colour} {good}" for colour in colours.split() for good in goods.split()]
    question = choice("Which product is this about?", products)
    answer = judge.ask("My purple kettle leaks.", {"q": question}).answer(question)
    assert (answer.option_id, len(answer.probabilities)) == ("purple kettle", 255)
    assert answer.probabilities["purple kettle"] > 0.5


def test_other_questions_do_not_move_an_answer(judge):
    claims = {word: noul(f"The ticket is {word}") for word in ("urgent", "polite", "long", "new")}
    together = judge.ask(ANGRY, QUESTIONS | claims).answers
    for name, question in (QUESTIONS | claims).items():
        assert judge.ask(ANGRY, {name: question}).answers[name] == together[name]


def test_a_sample_of_the_labelled_rows_is_far_above_chance(judge, shared_data):
    rows = benchmark.read_rows(shared_data)[::10]
    assert benchmark.accuracy([benchmark.judge_row(judge, row) for row in rows]) >= 0.55


def test_the_manuals_examples():
    assert run_examples(PAGE)["result"].answers["team"].option_id == "billing"


def test_the_manuals_command():
    [command] = (block for block in blocks(PAGE, "sh") if block.startswith("dsh-judgment"))
    arguments = shlex.split(command.replace("\\\n", ""))[1:]
    run = subprocess.run(
        [sys.executable, "-m", "dsh_judgment", *arguments, "--json"],
        capture_output=True,
        check=True,
    )
    assert json.loads(run.stdout)["answers"]["team"]["optionId"] == "billing"
