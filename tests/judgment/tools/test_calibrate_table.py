"""`calibrate` on the file and the questions that `batch` takes."""

import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment import Thresholds
from dsh_judgment._cli import main
from tests.judgment.samples import answer_well, reply, settings
from tests.manual import blocks

QUESTIONS = {
    "urgent": {"kind": "noul", "prompt": "Today?"},
    "team": {"kind": "choice", "prompt": "Who?", "options": {"facilities": None, "it": None}},
    "mood": {"kind": "score", "prompt": "How cross?", "levels": ["calm", "vexed", "livid"]},
}
TABLE = """id,body,Now,True team,feeling
1,jam,No, IT ,Vexed
2,leak,TRUE,facilities,
3,unlabelled,,,
4,crash,0.0,,livid
"""
LABELS = ["--label=urgent=now", "--label=team=true team", "--label=mood=feeling"]
HITS_AND_ROWS = {"urgent": (2, 3), "team": (1, 2), "mood": (1, 2)}


def run(command, source, *options):
    arguments = [command, source, "--questions=q.json", "--config=judge.json", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def accuracy(ran):
    assert ran.exit_code == 0, ran.output
    results = json.loads(ran.stdout)["results"]
    return {r["title"]: (r["accuracy"]["hits"], r["accuracy"]["rows"]) for r in results}


def states(server):
    return sorted((json.loads(body)["state"] for *_, body in server.requests), key=str)


@pytest.fixture
def server(serve):
    server = serve(answer_well)
    Path("judge.json").write_text(json.dumps(settings(server.url)))
    Path("q.json").write_text(json.dumps(QUESTIONS))
    Path("in.csv").write_text(TABLE)
    return server


def test_each_labelled_row_is_one_request_for_all_questions(server):
    Path("in.csv").write_text(f"Labelled in May\n{TABLE}")
    ran = run("calibrate", "in.csv", "--column=body", *LABELS, "--json")
    assert accuracy(ran) == HITS_AND_ROWS
    assert states(server) == ["crash", "jam", "leak"]
    assert "Sending the column 'body' of in.csv" in ran.stderr


@pytest.mark.parametrize("columns", [[], ["--column=id", "--column=body"]])
def test_no_label_is_part_of_the_state(server, columns):
    ran = run("calibrate", "in.csv", *columns, *LABELS)
    assert states(server)[0] == {"id": "1", "body": "jam"}
    assert "Sending the columns 'id', 'body' of" in ran.stderr


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.tsv"])
def test_a_batchs_output_gives_the_same_figures_and_nothing_is_sent(server, name):
    Path("in.csv").write_text(TABLE + "5,jam,no,it,calm\n6,,no,it,calm\n")
    live = run("calibrate", "in.csv", "--column=body", *LABELS, "--json", "--save=live.json")
    assert run("batch", "in.csv", "--column=body", f"--output={name}").exit_code == 0
    sent = len(server.requests)
    arguments = ["calibrate", name, "--questions=q.json", *LABELS, "--json", "--save=paid.json"]
    paid = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert json.loads(paid.stdout)["results"] == [
        each | {"judge": name} for each in json.loads(live.stdout)["results"]
    ]
    assert Path("paid.json").read_text() == Path("live.json").read_text()
    sampled = run("calibrate", name, "--column=body", *LABELS, "--sample=2", "--by=id", "--json")
    assert json.loads(sampled.stdout)["judges"][0]["asked"] == 2
    assert ("nothing is sent" in paid.stderr, len(server.requests)) == (True, sent)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_answers_to_other_questions_or_edited_ones_are_refused(server, name):
    run("batch", "in.csv", "--column=body", f"--output={name}")
    assert "did you mean 'True team'" in run("calibrate", name, "--label=team=true_team").stderr
    Path(name).write_bytes(Path(name).read_bytes().replace(b"0.25", b"1.25"))
    assert "was edited" in run("calibrate", name, *LABELS).stderr
    Path("q.json").write_text(json.dumps(QUESTIONS).replace("Today", "Now"))
    assert "other questions" in run("calibrate", name, *LABELS).stderr
    assert len(server.requests) == 4


@pytest.mark.parametrize("name", ["out.jsonl", "out #1.csv"])
@pytest.mark.parametrize("columns", [[], ["--column=body", "--column=Now"]])
def test_labels_that_a_batch_sent_to_the_judge_are_refused(server, name, columns):
    run("batch", "in.csv", *columns, f"--output={name}")
    ran = run("calibrate", name, *LABELS, "--save=saved.json")
    assert "sent the labels in 'now' to the judge" in ran.stderr
    assert (ran.exit_code, Path("saved.json").exists()) == (1, False)
    Path(f"{name}.progress").unlink()
    assert "If the batch sent 'now'" in run("calibrate", name, *LABELS).stderr
    assert not list(Path().glob("*.progress*"))


def test_labels_that_a_batch_withheld_or_that_came_later_are_measured(server):
    run("batch", "in.csv", "--attribute=Now", "--output=out.csv")
    ran = run("calibrate", "out.csv", "--label=urgent=now")
    assert (ran.exit_code, "too good" in ran.stderr) == (0, False)
    header, *rows = Path("out.csv").read_text(encoding="utf-8-sig").splitlines()
    Path("out.csv").write_text("\n".join([f"{header},later", *(f"{row},no" for row in rows)]))
    ran = run("calibrate", "out.csv", "--label=urgent=later")
    assert (ran.exit_code, "too good" in ran.stderr) == (0, True)


def test_a_label_that_the_table_escaped_is_read_as_it_was_typed(server):
    mood = QUESTIONS["mood"] | {"levels": ["-", "=", "+"]}
    Path("q.json").write_text(json.dumps(QUESTIONS | {"mood": mood}))
    Path("in.csv").write_text("body,mood\njam,=\nleak,+\n")
    run("batch", "in.csv", "--column=body", "--output=out.csv")
    assert accuracy(run("calibrate", "out.csv", "--label=mood", "--json")) == {"mood": (1, 2)}


def test_rows_of_a_one_line_array_stay_apart_and_a_faulty_one_costs_only_itself(server):
    rows = [("a", False, "x"), ("b", 1, "x"), ("c", "no", None), ("\ud83d", 0, "x"), ("", 0, "x")]
    rows = [dict(zip(("body", "urgent", "site"), row, strict=True)) for row in rows]
    Path("in.json").write_text(json.dumps(rows))
    ran = run("calibrate", "in.json", "--column=body", "--label=urgent", "--by=site", "--json")
    assert accuracy(ran) == {"urgent, (empty)": (1, 1), "urgent, x": (1, 2)}
    assert json.loads(ran.stdout)["results"][1]["errors"] == {"invalid-request": 2}
    assert states(server) == ["a", "b", "c"]


def test_levels_that_are_numbers_are_labelled_by_name(server):
    Path("q.json").write_text(
        json.dumps(QUESTIONS | {"mood": QUESTIONS["mood"] | {"levels": list("123")}})
    )
    Path("in.jsonl").write_text('{"t": "a", "mood": 2}\n{"t": "b", "mood": "2.0"}')
    assert accuracy(run("calibrate", "in.jsonl", "--label=mood", "--json")) == {"mood": (2, 2)}
    Path("in.jsonl").write_text('{"t": "a", "mood": 0}')
    assert "'0' is no level" in run("calibrate", "in.jsonl", "--label=mood").stderr


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (TABLE + "5,x,,facilites,\n", LABELS, "line 6: in the column 'true team', the label"),
        (TABLE + "5,x,maybe,,\n", LABELS, "line 6"),
        ("body,now\na,\n", LABELS[:1], "'now' is empty"),
        (TABLE, ["--label=teams=now"], "did you mean 'team'"),
        (TABLE, ["--label=team=true_team"], "did you mean 'True team'"),
        (TABLE, ["--label=team="], "QUESTION=COLUMN"),
        (TABLE, [*LABELS, "--label=team=id"], "given twice"),
        (TABLE, [*LABELS, "--column=NOW"], "holds labels"),
        (TABLE, [], "--label"),
        (TABLE, [*LABELS, "--encoding=base64"], "unknown"),
        (TABLE, [*LABELS, "--save=in.csv"], "another name"),
        (TABLE, [*LABELS, "--html=./q.json"], "the file of questions"),
        (TABLE, [*LABELS, "--save=judge.json"], "the settings file"),
        (TABLE, [*LABELS, "--save=a", "--html=a"], "another name"),
        (TABLE, [*LABELS, "--save=t.json", "--by=id"], "no --by"),
        (TABLE, [*LABELS, "--save=t.json", "--precision=.8", "--precision=.9"], "one --precision"),
    ],
)
def test_a_fault_is_named_before_anything_is_paid_for(server, table, options, cause):
    Path("in.csv").write_text(table)
    ran = run("calibrate", "in.csv", *options)
    assert (bool(ran.exit_code), server.requests) == (True, [])
    assert cause in ran.stderr


def test_a_table_without_questions_is_told_what_to_add(server):
    assert (
        "--questions FILE and --label" in CliRunner().invoke(main, ["calibrate", "in.csv"]).stderr
    )


def test_save_writes_what_is_assured_and_says_what_is_not(server):
    Path("in.csv").write_text("body,urgent,team\n" + "jam,no,it\n" * 99 + "leak,no,facilities\n")
    ran = run("calibrate", "in.csv", "--label=team", "--label=urgent", "--save=t.json")
    saved = Thresholds.load("t.json")
    saved.check_questions(QUESTIONS)
    assert (saved.model, saved.precision) == (reply()["model"], 0.9)
    assert {(t.yes, t.no, t.top) for t in saved.questions.values()} == {(None, None, None)}
    assert "No answer to 'urgent' is assured" in ran.stderr
    assert "label more rows of 'yes' (38 more)" in ran.stderr


def test_a_stopped_run_leaves_the_saved_thresholds_alone(server):
    Path("judge.json").write_text(json.dumps(settings(server.url, quota={"callsPerHour": 2})))
    Path("t.json").write_text("earlier")
    ran = run("calibrate", "in.csv", *LABELS, "--save=t.json")
    assert (ran.exit_code, Path("t.json").read_text()) == (1, "earlier")
    assert "t.json was not written" in ran.stderr


def test_the_command_in_the_manual(server):
    Path("labelled.csv").write_text(blocks("docs/guides/calibrate.md", "csv")[0])
    Path("triage.toml").write_text(blocks("docs/guides/batch.md", "toml")[0])
    answers = {name: reply()["answers"][name] for name in ("urgent", "team")}
    server.handler = lambda exchange: exchange.reply(reply(answers=answers))
    command = shlex.split(blocks("docs/guides/calibrate.md", "sh")[0].replace("\\\n", ""))[1:]
    ran = CliRunner().invoke(main, [*command, "--config=judge.json", "--json"])
    assert accuracy(ran) == {"urgent": (1, 2), "team": (2, 3)}
    assert Thresholds.load("thresholds.json").precision == 0.95
