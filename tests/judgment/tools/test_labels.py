"""What a number means as the label of a score."""

import json
import pickle
from enum import IntEnum
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment import score
from dsh_judgment._cli import main
from dsh_judgment.testing import FakeServer

WORDS = ["calm", "vexed", "livid"]
FORM = """
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated
from dsh_judgment import Ask

Mood = IntEnum("Mood", dict(zip(["CALM", "VEXED", "LIVID"], {values})))

@dataclass
class Moods:
    mood: Annotated[Mood, Ask("How cross?", options={{Mood.VEXED: "Grumbles"}})]
"""


def calibrate(*arguments):
    """The judge answers with the level that a row's state names."""
    with FakeServer(lambda ask: dict.fromkeys(ask.questions, int(ask.state[-1]))) as server:
        Path("judge.json").write_text(json.dumps(server.config("system-one")))
        ran = CliRunner().invoke(main, ["calibrate", *arguments, "--config=judge.json", "--json"])
        if ran.exit_code:
            assert not server.asks
            return ran.stderr
    accuracy = json.loads(ran.stdout)["results"][0]["accuracy"]
    return "all right" if accuracy["hits"] == accuracy["rows"] else "shifted"


def column(questions, labels):
    """`labels` gives the level that each cell is meant as."""
    rows = "".join(f"level {level},{cell}\n" for cell, level in labels.items())
    Path("in.csv").write_text(f"body,mood\n{rows}")
    return calibrate("in.csv", "--column=body", "--label=mood", f"--questions={questions}")


@pytest.mark.parametrize(
    ("levels", "labels", "outcome"),
    [
        (WORDS, {0: 0, 1: 1}, "all right"),
        (WORDS, {1: 0, 2: 1, "3.0": 2, "Calm": 0}, "all right"),
        (["1 star", "2 stars", "3 stars"], {2: 1, 3: 2}, "all right"),
        (WORDS, {"calm": 0, 1: 0, 2: 1}, "line 3: in the column 'mood', the label 1 is ambiguous"),
        (["P3", "P2", "P1"], {1: 2, 2: 1, 3: 0}, "ambiguous"),
        (["1", "2", "more"], {0: 0, 1: 1}, "ambiguous"),
        (WORDS, {0: 0, 3: 2}, "line 3: in the column 'mood', the label '3' is no level"),
        (WORDS, {-1: 0, 0: 1, 1: 2}, "'-1' is no level"),
    ],
)
def test_a_column_must_show_where_its_numbers_start(levels, labels, outcome):
    Path("q.json").write_text(json.dumps({"mood": score("How cross?", levels)}))
    assert outcome in column("q.json", labels)


@pytest.mark.parametrize(
    ("module", "values", "labels", "outcome"),
    [
        ("from_one", [1, 2, 3], {1: 0, 2: 1}, "all right"),
        ("signed", [-1, 0, 1], {-1: 0, 0: 1, "1.0": 2}, "all right"),
        ("gaps", [0, 2, 4], {0: 0, 2: 1, "vexed": 1, "grumbles": 1}, "all right"),
        ("no_zero", [1, 2, 3], {0: 0, 1: 1}, "'0' is no level"),
    ],
)
def test_a_number_is_the_value_of_an_int_enums_member(module, values, labels, outcome):
    Path(f"moods_{module}.py").write_text(FORM.format(values=values))
    assert outcome in column(f"moods_{module}:Moods", labels)


@pytest.mark.parametrize(("label", "outcome"), [(1, "all right"), (-1, "position from 0 to 2")])
def test_a_row_with_its_own_question_counts_from_zero(label, outcome):
    row = {"state": "level 1", "question": score("How cross?", WORDS), "label": label}
    Path("in.jsonl").write_text(json.dumps(row))
    assert outcome in calibrate("in.jsonl")


def test_the_levels_of_a_local_enum_are_still_a_list_that_pickles():
    question = score("How cross?", IntEnum("Mood", WORDS))
    assert pickle.loads(pickle.dumps(question)) == json.loads(json.dumps(question))
    assert question == score("How cross?", WORDS)
