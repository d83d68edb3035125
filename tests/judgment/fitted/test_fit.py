"""`fit` and its command: what they learn, report and refuse."""

import json
import random
import string
import sys
import uuid
from dataclasses import dataclass
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
import xlsxwriter
from click.testing import CliRunner

from dsh_judgment import (
    Ask,
    Client,
    Form,
    JudgmentError,
    Thresholds,
    image,
    likeliest_level,
    noul,
    score,
)
from dsh_judgment._backends.fitted.folder import load
from dsh_judgment._cli import main
from tests.judgment.pictures import png

from .tiny import FILLER, FURIOUS_ABOUT_BILLING, QUESTIONS, TEAM, contents, tickets, write_csv

ONLY_TEAM = {"team": TEAM}


def test_it_learns_each_kind_of_question(judge):
    right = 0
    for row in tickets(40, seed=1):
        team, angry, mood = judge.ask(row["body"], QUESTIONS).answers.values()
        if team.kind != "abstain":
            picks = [team.option_id, angry.probability > 0.5, likeliest_level(mood)]
            right += picks == [row["team"], row["angry"], row["mood"]]
            assert 0 < team.probabilities["legal"] < 0.1
    assert right >= 38


def test_it_is_deterministic_and_its_name_follows_the_rows(learn):
    first = learn(tickets(30), output="a")
    assert learn(tickets(30), output="b") == first
    assert contents("a") == contents("b")
    assert learn(tickets(29), output="a").model != first.model


def test_the_report_names_confusions_and_thin_labels(learn):
    rows = tickets(60)
    for row in [row for row in rows if row["team"] == "billing"][:2]:
        row["team"] = "legal"
    found = learn(rows, questions=ONLY_TEAM).questions["team"]
    worst = found.confusions[0]
    assert (worst.label, worst.taken_for, worst.rows) == ("legal", "billing", 2)
    assert [each.label for each in found.labels if each.needs_rows] == ["legal"]
    assert 0.85 < found.accuracy.value <= 58 / 60


def test_thresholds_are_saved_for_this_model(saved, judge):
    thresholds = Thresholds.load(saved / "thresholds.json")
    assert Thresholds.load(saved) == thresholds
    assert thresholds.model == judge.ask("hello", QUESTIONS).model
    assert (thresholds.precision, list(thresholds.questions)) == (0.8, list(QUESTIONS))
    assert None not in (thresholds.questions["team"].top, thresholds.questions["angry"].yes)


def test_progress_runs_through_each_stage(learn):
    told = []
    learn(tickets(20), questions=ONLY_TEAM, progress=lambda *step: told.append(step))
    last = {stage: done == total for stage, done, total in told}
    assert list(last.items()) == [("reading", True), ("fitting", True)]


def test_rows_may_lack_labels_and_an_option_may_have_one_row(learn):
    rows = [row | {"mood": ""} if n % 2 else row for n, row in enumerate(tickets(40))]
    report = learn([*rows, {"body": "lawyer", "team": "legal"}, {"body": "hello"}])
    counts = {name: each.accuracy.rows for name, each in report.questions.items()}
    assert (report.rows, counts) == (41, {"team": 41, "angry": 40, "mood": 20})


def test_levels_counted_from_one_give_the_same_judge(learn):
    rows = tickets(20)
    from_one = [row | {"mood": row["mood"] + 1} for row in rows]
    words = {"mood": QUESTIONS["mood"]}
    assert learn(from_one, questions=words).model == learn(rows, questions=words).model
    lower = [row for row in from_one if row["mood"] < 3]
    with pytest.raises(ValueError, match="is ambiguous"):
        learn(lower, questions=words)
    mood = score("Mood?", IntEnum("Mood", ["CALM", "ANNOYED", "FURIOUS"]))
    named = [row | {"mood": mood["levels"][row["mood"] - 1]} for row in lower]
    assert learn(lower, questions={"mood": mood}).model == learn(named, questions=words).model


def test_cells_may_be_enums_numpy_scalars_or_nan(learn):
    team = Enum("Team", {"BILLING": "billing", "SHIPPING": "shipping"})
    rows = tickets(20)
    typed = [
        row | {"team": team(row["team"]), "angry": np.bool_(row["angry"])} | {"mood": mood}
        for row, mood in zip(rows, np.array([row["mood"] for row in rows]), strict=True)
    ]
    assert learn([*typed, {"body": float("nan"), "team": None}]).model == learn(rows).model
    assert learn([*rows, {"body": "hello", "team": float("nan")}]).unlabelled == 1


def test_duplicates_do_not_leak_into_held_out_predictions(learn):
    chance = random.Random(0)
    noise = ["".join(chance.choices(string.ascii_lowercase, k=12)) for _ in range(80)]
    rows = [
        {"body": spelling, "q": number % 2}
        for number, text in enumerate(noise)
        for spelling in (text, text, f" {text.upper()}!")
    ]
    accuracy = learn(rows, questions={"q": noul("It is")}).questions["q"].accuracy
    assert (accuracy.rows, accuracy.value < 0.7) == (80, True)
    saved = Thresholds.load("model").questions["q"]
    assert (saved.yes, saved.no) == (None, None)


@pytest.mark.parametrize(
    ("name", "identifier", "is_left_out"),
    [
        ("id", str, True),
        ("key", lambda number: str(uuid.UUID(int=number * 7**40)), True),
        ("at", lambda number: f"2026-03-01 10:{number // 60:02}:{number % 60:02}", True),
        ("编号", lambda number: f"工单{number:04}", True),
        ("who", lambda number: f"Mx {chr(97 + number % 26)}{chr(97 + number // 26)}", False),
    ],
)
def test_an_identifier_hides_no_duplicates(learn, name, identifier, is_left_out):
    chance = random.Random(0)
    noise = [f"my {''.join(chance.choices(string.ascii_lowercase, k=12))}" for _ in range(60)]
    rows = [{name: identifier(n), "body": noise[n // 5], "q": n < 150} for n in range(300)]
    report = learn(rows, questions={"q": noul("It is")}, columns=())
    assert (name in report.identifiers, name not in report.columns) == (is_left_out, is_left_out)
    assert report.questions["q"].accuracy.rows == 60
    saved = Thresholds.load("model").questions["q"]
    assert (saved.yes, saved.no) == (None, None)


@pytest.mark.parametrize("endings", [("कल", "काल", "कील"), ("ป่า", "ป้า", "ปา"), ("👍", "👎", "$")])
def test_texts_that_differ_in_a_vowel_sign_or_a_symbol_are_no_duplicates(learn, endings):
    rows = [row | {"body": f"{row['body']} {end}"} for row in tickets(12) for end in endings]
    assert learn(rows, questions=ONLY_TEAM).questions["team"].accuracy.rows == 36


def test_a_later_files_label_wins(learn):
    rows = tickets(20)
    wrong = [rows[0] | {"team": "legal"}, *rows[1:]]
    texts = write_csv([{"id": n, "body": row["body"]} for n, row in enumerate(rows)], "texts.csv")
    mended = write_csv([{"body": rows[0]["body"], "team": rows[0]["team"]}], "mended.csv")
    expected = learn(rows).model
    assert learn([texts, write_csv(wrong), mended], columns=()).model == expected
    assert learn([mended, wrong]).model != expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"right answer": "legal"}, "no new row and no column of labels.*'team' or 'angry'"),
        ({"Taem": "legal", "angry": "no"}, "no column 'team', but 'Taem' holds such labels"),
        ({"body": "a new row", "teams": "legal"}, "no column 'team', but 'teams' holds"),
    ],
)
def test_a_misspelt_column_in_a_later_file_is_refused(learn, cells, cause):
    rows = tickets(20)
    with pytest.raises(ValueError, match=f"mended.csv: has {cause}"):
        learn([rows, write_csv([{"body": rows[0]["body"]} | cells], "mended.csv")])


def test_a_later_file_may_have_other_columns_with_similar_names(learn):
    more = [{"body": "a new row", "team_id": "7", "angry2": "no", "angry": ""}]
    assert learn([tickets(20), more]).unlabelled == 1


def test_files_with_different_columns_are_refused(learn):
    other = write_csv([{"text": "my parcel", "team": "shipping"}], "other.csv")
    with pytest.raises(ValueError, match=r"other.csv has the columns \['text'\] to judge"):
        learn([write_csv(tickets(20)), other], columns=())
    with pytest.raises(ValueError, match=r"other\.csv: has no column 'body'"):
        learn(["rows.csv", other])


@dataclass
class Tags:
    tags: Annotated[set[Literal["billing", "angry"]], Ask("Which apply?")]


def tagged(count, spell):
    return [
        {"body": row["body"], "tags": spell(names)}
        for row in tickets(count)
        for names in [["billing"] * (row["team"] == "billing") + ["angry"] * row["angry"]]
    ]


def test_one_column_may_list_several_labels(learn):
    form = Form(Tags)
    spellings = [set, json.dumps, str]
    spellings += [lambda names, gap=gap: gap.join(names).title() or "None" for gap in (", ", ";")]
    assert len({learn(tagged(30, spell), questions=form).model for spell in spellings}) == 1
    with Client.preset("fitted", model="model") as judge:
        assert form.ask(judge, FURIOUS_ABOUT_BILLING) == Tags({"billing", "angry"})
    with pytest.raises(ValueError, match=r"line 1: in the column 'tags'.* mean 'billing'"):
        learn(tagged(30, lambda _: "angry; biling"), questions=form)


def test_calibrate_reads_a_column_of_several_labels_too(learn):
    rows = write_csv(tagged(30, json.dumps))
    learn(rows, questions=Form(Tags))
    Path("tags.json").write_text(json.dumps(Form(Tags).questions))
    words = f"calibrate {rows} --column body --questions tags.json --label tags --json"
    result = CliRunner().invoke(main, f"{words} --preset fitted --model model")
    found = {each["question"]: each["rows"] for each in json.loads(result.stdout)["results"]}
    assert found == {"tags.billing": 30, "tags.angry": 30}


def test_a_state_may_have_a_row_for_each_question(learn):
    def neighbours(rows):
        learn(rows)
        return [head.neighbours.examples.tolist() for head in load(Path("model"))[1].heads.values()]

    apart = [{"body": row["body"], name: row[name]} for row in tickets(20) for name in QUESTIONS]
    assert neighbours(apart) == neighbours(tickets(20))


def test_a_repeated_row_does_not_narrow_what_is_familiar(learn):
    def floors(rows):
        learn(rows, questions=ONLY_TEAM)
        manifest = json.loads(Path("model/judge.json").read_text())
        return [manifest[key] for key in ("windowFloor", "stateFloor", "loneFloor")]

    assert floors(tickets(30) + tickets(1) * 200) == pytest.approx(floors(tickets(30)), abs=1e-5)


def test_one_sentence_anywhere_in_a_long_text_decides(learn):
    chance = random.Random(0)

    def long(row, place):
        sentences = [" ".join(chance.sample(FILLER, 5)) for _ in range(20)]
        sentences.insert(place, row["body"])
        return row | {"body": ". ".join(sentences)}

    learn([long(row, n % 20) for n, row in enumerate(tickets(40))], questions=ONLY_TEAM)
    with Client.preset("fitted", model="model") as judge:
        for row in tickets(20, seed=1):
            assert judge.ask(long(row, 20)["body"], ONLY_TEAM).answer(TEAM).option_id == row["team"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*tickets(6), {"body": "x", "team": "biling"}], "line 7: .*'biling'.* mean 'billing'"),
        (tickets(9) * 5, "too few rows: 9 different"),
        ([row | {"team": "legal"} for row in tickets(20)], "only one class.*'legal'"),
        ([*(row | {"team": "legal"} for row in tickets(20)), *tickets(1, 5)], "needs two answers"),
        ([], "has no rows"),
        ([{"body": " ", "team": "legal"}], "line 1: .*'body' is missing or empty"),
        ([{"body": "x" * 1_000_001, "team": "legal"}], "line 1: .* 1,000,001 characters"),
        ([{"body": [image(png())], "team": "legal"}], "line 1: .*images"),
        (["body", "team"], "to_dict"),
    ],
)
def test_bad_rows_are_refused_before_the_encoder_is_loaded(learn, rows, cause):
    with pytest.raises(ValueError, match=cause):
        learn(rows, questions=ONLY_TEAM, encoder="no such folder")
    assert not Path("model").exists()


def test_a_missing_extra_names_its_packages(learn, monkeypatch):
    for name in [name for name in sys.modules if "._tools.learning.fitting." in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    with pytest.raises(ImportError, match=r"pip install .*scikit-learn"):
        learn(tickets(20))


def test_the_command_reports_and_saves(run, encoder):
    rows = [{"body": row["body"], "true_team": row["team"]} for row in tickets(40)]
    rows[0]["true_team"] = "legal"
    words = ["fit", write_csv(rows), "--label", "team=true_team", "--encoder", encoder]
    result = run(*words, "--output", "model")
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ("ECE", "taken for", "needs more rows", "legal"))
    for note in ("Reading", "Fitting", "Learned from 'body'", "will refuse 'angry', 'mood'"):
        assert note in result.stderr
    assert "No answer to 'team' is assured" in result.stderr
    report = json.loads(run(*words, "--output", "again", "--json").stdout)
    assert report["model"] == Thresholds.load("model").model
    assert report["questions"]["team"]["heldOut"]["calibrationError"] < 0.2


def test_the_command_names_the_line_of_a_bad_label(run, encoder):
    rows = [*tickets(20), tickets(1)[0] | {"team": "sales"}]
    result = run("fit", write_csv(rows), "--output", "model", "--encoder", encoder)
    assert result.exit_code == 1
    assert (
        "rows.csv, line 22: in the column 'team', the label 'sales' is no option" in result.stderr
    )


def test_each_kind_of_file_gives_the_same_judge(learn):
    rows = tickets(20)
    typed = [row | {"team": f" {row['team'].title()}"} for row in rows]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        for line, cells in enumerate([rows[0].keys(), *(row.values() for row in rows)]):
            sheet.write_row(line, 0, cells)
    files = ["rows.jsonl", Path("rows.xlsx"), write_csv(typed, encoding="utf-16", delimiter=";")]
    assert {learn(file).model for file in files} == {learn(rows, columns=()).model}


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_a_batchs_output_gives_the_judge_that_its_input_would(learn, run, saved, output):
    preset = ["--preset", "fitted", "--model", saved]
    run("batch", write_csv(tickets(20)), "--column", "body", *preset, "--output", output)
    assert learn(output).model == learn(tickets(20)).model
    with pytest.raises(ValueError, match="is a batch's output"):
        learn(output, columns=())


def test_rows_may_carry_their_own_questions(learn):
    lines = [
        json.dumps({"state": row["body"], "question": QUESTIONS[name], "label": row[name]})
        for row in tickets(20)
        for name in ("team", "angry")
    ]
    Path("rows.jsonl").write_text("\n".join(lines))
    report = learn("rows.jsonl", questions=None, columns=())
    assert list(report.questions) == ["question_1", "question_2"]
    with Client.preset("fitted", model="model") as judge:
        assert judge.ask(tickets(1)[0]["body"], ONLY_TEAM).answer(TEAM).kind == "choice"
        with pytest.raises(JudgmentError, match="'mood' was not fitted"):
            judge.ask("hello", QUESTIONS)
