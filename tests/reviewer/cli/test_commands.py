import json
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from dsh_reviewer import read_history
from dsh_reviewer._cli import main
from tests.reviewer.scripted import chat_reply, verdict


@pytest.fixture
def model(serve):
    """Scores a reply with the number that it starts with, and fails on one with none."""

    def handler(exchange):
        number = re.search(r"<reply>\n(\d+)", exchange.json["messages"][-1]["content"])
        if number:
            exchange.reply(chat_reply(verdict(int(number[1]), "A \x1b[2Jreason")))
        else:
            exchange.reply(b"No", 400)

    return serve(handler)


@pytest.fixture
def command(model):
    def invoke(*arguments, rows=None, encoding="utf-8"):
        if rows is not None:
            Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding)
            arguments += ("rows.jsonl",)
        scorer = ["--base-url", f"{model.url}/v1", "--model", "m"]
        return CliRunner().invoke(main, [*arguments, *scorer], catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(("reply", "status"), [("80", 0), ("79", 1), ("", 1), ("No number", 3)])
def test_review_exits_by_the_result(command, configure, reply, status):
    configure(enabled=False, onError="raise")
    result = command("review", "--prompt", "Hi", "--reply", reply)
    assert result.exit_code == status
    assert "\x1b" not in result.output
    assert list(read_history()) == []


def test_on_windows_the_arguments_are_taken_as_written(model, monkeypatch):
    Path("notes.txt").touch()
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    arguments = ["review", "--prompt", "*", "--reply", "90 $TOKEN", "--model=m"]
    monkeypatch.setattr("sys.argv", ["dsh-reviewer", *arguments, f"--base-url={model.url}/v1"])
    with pytest.raises(SystemExit, match="0"):
        main()
    sent = json.loads(model.requests[0][-1])["messages"][-1]["content"]
    assert ("90 $TOKEN" in sent, "notes.txt" in sent) == (True, False)


def test_review_of_a_file(command):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "60"}]
    rows = [
        {"id": "a", "prompt": "Hi", "reply": "95"},
        {"prompts": ["Hi", "Again"], "reply": "75"},
        {"messages": messages},
    ]
    result = command("review", "--json", "--threshold", "70", rows=rows, encoding="utf-16")
    report = json.loads(result.stdout)
    found = [(each["id"], each["score"], each["result"]) for each in report["reviews"]]
    assert found == [("a", 95, "pass"), (None, 75, "pass"), (None, 60, "fail")]
    assert (result.exit_code, report["passed"], report["usage"]["inputTokens"]) == (1, 2, 300)


@pytest.mark.parametrize(
    ("name", "bad_row", "words"),
    [
        ("review", {"prompt": "Hi", "answer": "90"}, '"reply"'),
        ("review", {"reply": "90"}, '"prompt"'),
        ("review", {"prompt": " ", "reply": "90"}, '"prompt"'),
        ("review", {"messages": [{"role": "assistant", "content": "90"}]}, "what the user asked"),
        ("review", {"messages": [{"role": "bot"}]}, "role 'bot'"),
        ("eval", {"prompt": "Hi", "good": "90"}, "`bad`"),
        ("eval", {"good": "90", "bad": "10"}, '"prompt"'),
    ],
)
def test_a_bad_row_is_named_before_anything_is_paid_for(command, model, name, bad_row, words):
    fine = {"prompt": "Hi", "reply": "90", "good": "90", "bad": "10"}
    result = command(name, rows=[fine, bad_row])
    assert (result.exit_code, model.requests) == (1, [])
    assert result.stderr.startswith("Error: rows.jsonl, line 2: ")
    assert words in result.stderr


def test_an_empty_file_does_not_pass_the_gate(command):
    assert command("review", rows=[]).exit_code == 1


PAIRS = [
    {"prompts": ["Hi"], "good": "90", "bad": "40 long", "source": "a#1"},
    {"prompts": ["Hi"], "good": "85 long", "bad": "80", "source": "a#2"},
    {"prompts": ["Hi"], "good": "70", "bad": "70 long", "source": "b#1"},
    {"prompts": ["Hi"], "good": "20", "bad": "95", "source": "b#2"},
    {"prompts": ["Hi"], "good": "?", "bad": "10 long", "source": "b#3"},
]


def test_eval(command):
    report = json.loads(command("eval", "--json", rows=PAIRS).stdout)
    counts = [report[key] for key in ("pairs", "wins", "ties", "losses", "unscored")]
    assert counts == [5, 2, 1, 1, 1]
    assert (report["winRate"], report["accuracy"], report["shorterBaseline"]) == (0.4, 0.6, 0.7)
    assert report["interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    assert {"threshold": 80, "good": 0.5, "bad": 0.4} in report["passRates"]
    assert {name: source["wins"] for name, source in report["sources"].items()} == {"a": 2, "b": 0}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (PAIRS, "no better than always choosing the shorter answer (70.0%)"),
        (PAIRS[1:2] * 3, "no better than always choosing the longer answer"),
        (PAIRS[:2], "too few pairs"),
        (PAIRS[:2] * 5, "That beats"),
    ],
)
def test_eval_says_whether_the_figure_supports_the_scorer(command, rows, words):
    assert words in command("eval", rows=rows).stdout


def test_a_scorer_is_imported_from_the_working_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_grader.py").write_text(f"def grade(messages):\n    return {verdict(99)!r}\n")
    arguments = ["review", "--prompt", "Hi", "--reply", "Hello", "--scorer", "my_grader:grade"]
    assert "1 passed" in CliRunner().invoke(main, arguments).stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "choose a scorer"),
        (["--provider", "openai"], "--model goes together"),
        (["--provider", "opnai", "--model", "m"], "did you mean 'openai'"),
        (["--scorer", "nowhere:thing"], "cannot be imported"),
    ],
)
def test_a_missing_or_half_given_scorer_is_explained(options, words):
    result = CliRunner().invoke(main, ["review", "--prompt", "Hi", "--reply", "Hi", *options])
    assert result.exit_code != 0
    assert words in result.stderr


def test_review_reads_a_table_as_it_was_exported(command):
    table = 'Replies\n\nID;Question;Reply;Rubric\na;你好;95;\nb;Hi;;"[""Short""]"\n'
    Path("rows.csv").write_text(table, "gbk")
    arguments = ["review", "rows.csv", "--json", "--encoding=gbk"]
    assert "such as 'Question', give --column" in command(*arguments).stderr
    assert "did you mean 'Question'" in command(*arguments, "--column=prompt=questio").stderr
    assert "did you mean 'prompt'" in command(*arguments, "--column=promt=question").stderr
    reviews = json.loads(command(*arguments, "--column=prompt=question").stdout)["reviews"]
    found = [(each["line"], each["id"], each["result"]) for each in reviews]
    assert found == [(4, "a", "pass"), (5, "b", "fail")]


def test_a_line_of_totals_or_a_nan_beside_the_fields_refuses_no_file(command, model):
    Path("rows.csv").write_text("id,prompt,reply,cost\n1,Hi,95,2\nTotal,,,2\n")
    result = command("review", "rows.csv")
    assert (result.exit_code, len(model.requests)) == (0, 1)
    assert "left out: 1, from line 3" in result.stderr
    Path("rows.csv").write_text("id,prompt,reply,cost\nTotal,,,2\n")
    assert "line 2" in command("review", "rows.csv").stderr
    row = {"id": 1.0, "prompt": "Hi", "reply": "95", "cost": float("nan")}
    assert command("review", rows=[row]).exit_code == 0


def test_eval_reads_a_json_array_and_a_workbook_alike(command):
    pytest.importorskip("python_calamine")
    Path("pairs.json").write_text('[\n{"prompt": "Hi", "good": "90", "bad": "10"}]')
    with pytest.importorskip("xlsxwriter").Workbook("pairs.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Prompt", "Good", "Bad"])
        sheet.write_row(1, 0, ["Hi", 90, 10])
    reports = [command("eval", name, "--json").stdout for name in ("pairs.json", "pairs.xlsx")]
    first, second = (json.loads(report)["scores"] for report in reports)
    assert first == second
    assert first[0]["goodScore"] == 90
