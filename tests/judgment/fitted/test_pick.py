"""`pick`, and fitting on what it picked."""

import json
from functools import partial
from pathlib import Path

import pytest
import xlsxwriter

from dsh_judgment import Client, Form, Thresholds, noul, pick
from dsh_judgment._backends.fitted.encoder import Network

from .test_fit import Tags
from .tiny import QUESTIONS, TEAM, read_csv, tickets, write_csv

TRUTH = {row["body"]: row for row in tickets(300)}
POOL = [{"id": str(number), "body": body} for number, body in enumerate(TRUTH)]


@pytest.fixture
def choose(encoder):
    return partial(pick, questions=QUESTIONS, columns="body", count=20, encoder=encoder)


def labelled(rows):
    return [row | TRUTH[row["body"]] for row in rows]


def test_from_no_labels_to_a_judge_with_thresholds(run, encoder):
    files = [write_csv(POOL, "tickets.csv")]
    for name in ("round1.csv", "round2.csv"):
        result = run("pick", *files, "--encoder", encoder, "--count", 15, "--output", name)
        assert (result.exit_code, "Picking" in result.stderr) == (0, True)
        files.append(write_csv(labelled(read_csv(name)), name))
    options = ["--encoder", encoder, "--precision", 0.8, "--output", "model"]
    result = run("fit", *files, *options)
    assert "label at least 28 more rows from `dsh-judgment pick --random`" in result.stderr
    assert Thresholds.load("model").questions["team"].top is None

    run("pick", *files, "--encoder", encoder, "--random", "--count", 120, "--output", "check.csv")
    assert {row["picked"] for row in read_csv("check.csv")} == {"random"}
    files.append(write_csv(labelled(read_csv("check.csv")), "check.csv"))
    report = json.loads(run("fit", *files, *options, "--json").stdout)
    assert (report["rows"], report["unlabelled"]) == (150, len(POOL) - 150)
    assert report["questions"]["team"]["accuracy"]["rows"] == 120
    assert Thresholds.load("model").questions["team"].top is not None
    with Client.preset("fitted", model="model") as judge:
        assert (
            judge.ask("refund invoice hmm my order", {"team": TEAM}).answer(TEAM).option_id
            == "billing"
        )


def test_the_rows_keep_their_columns_and_gain_empty_ones(choose):
    rows = choose(POOL)
    added = [column for name in QUESTIONS for column in (name, f"suggested.{name}")]
    assert list(rows[0]) == ["id", "body", *added, "picked"]
    assert {row[name] for row in rows for name in QUESTIONS} == {""}
    assert {row["suggested.angry"] for row in rows} == {""}  # Nothing is known of it yet.
    assert all({"id": row["id"], "body": row["body"]} in POOL for row in rows)
    assert choose(POOL[::-1]) == rows
    later = choose([POOL, labelled(rows)])
    assert not {row["id"] for row in later} & {row["id"] for row in rows}
    assert {row["suggested.angry"] for row in later} <= {"yes", "no"}


def test_a_suggestion_is_never_a_label(choose, learn):
    with pytest.raises(ValueError, match="'team' is empty"):
        learn([POOL, choose(POOL)])


def test_informative_rows_stay_unmeasured_when_corrected_or_unmarked(choose, learn):
    rows = labelled(choose(POOL))
    unmarked = [{name: cell for name, cell in row.items() if name != "picked"} for row in rows]
    for files in ([rows, [TRUTH[row["body"]] for row in rows]], [unmarked]):
        assert learn([POOL, *files]).questions["team"].accuracy is None


def test_a_label_that_a_row_already_had_is_kept_and_still_measured(choose, learn):
    pool = [{"body": body, "team": row["team"]} for body, row in TRUTH.items()]
    rows = choose(pool)
    assert all(row["team"] == TRUTH[row["body"]]["team"] for row in rows)
    report = learn([pool, labelled(rows)]).questions
    assert (report["team"].accuracy.rows, report["angry"].accuracy) == (len(pool), None)
    alone = learn([pool, labelled(rows)], questions={"team": TEAM}).questions
    assert alone["team"].accuracy.rows == len(pool)


def test_informative_labels_that_were_copied_into_the_pool_stay_unmeasured(choose, learn):
    rows = labelled(choose(POOL))
    copied = {row["body"]: TRUTH[row["body"]] for row in rows}
    pool = [row | copied.get(row["body"], {}) for row in POOL]
    assert [each.accuracy for each in learn([pool, rows]).questions.values()] == [None] * 3


def test_a_round_that_lost_one_label_column_is_refused(choose, learn):
    first = labelled(choose(POOL))
    second = labelled(choose([POOL, first]))
    for row in second:
        row["teams"] = row.pop("team")
    with pytest.raises(ValueError, match=r"rows 3: .* has no column 'team'"):
        learn([POOL, first, second])


def test_a_rare_answer_is_looked_for(choose):
    rare = [{"body": f"lawsuit lawyer {word}"} for word in ("hello", "today", "again", "please")]
    rows = choose(POOL + rare, questions={"legal": noul("lawsuit lawyer")})
    assert sum("lawsuit" in row["body"] for row in rows) >= 2


def test_a_later_round_encodes_nothing_again(choose, learn, monkeypatch, home):
    rows = labelled(choose(POOL))
    monkeypatch.setattr(Network, "_run", None)
    assert len(choose([POOL, rows])) == 20
    assert learn([POOL, rows]).rows == 20
    assert not any(b"courier" in path.read_bytes() for path in home.rglob("*.sqlite"))


@pytest.mark.parametrize("saved_as", ["round.csv", "round.xlsx"])
def test_formulas_stay_text_and_read_back_from_a_spreadsheet(choose, learn, saved_as):
    starts = ["=SUM(A1) ", "@cmd ", "- ", "退款;=1+1\r\n"]
    pool = [{"body": starts[n % 4] + body} for n, body in enumerate(list(TRUTH)[:20])]
    source = write_csv(pool, encoding="gbk")
    choose(source, output="round.csv", encoding="gbk")
    rows = read_csv("round.csv")
    assert not [row for row in rows if row["body"][0] in "=@-" or ";=" in row["body"]]
    for number, row in enumerate(rows):
        row.update(team=["billing", "shipping"][number % 2], body=row["body"].replace("\r", ""))
    write_csv(rows, "round.csv", encoding="utf-8-sig", delimiter=";")
    with xlsxwriter.Workbook("round.xlsx") as book:
        sheet = book.add_worksheet()
        for line, cells in enumerate([rows[0].keys(), *(row.values() for row in rows)]):
            sheet.write_row(line, 0, cells)
    report = learn([source, saved_as], questions={"team": TEAM}, encoding="gbk")
    assert (report.rows, report.unlabelled) == (20, 0)


@pytest.mark.parametrize("output", ["round.jsonl", "round.tsv"])
def test_json_states_are_found_again(choose, output):
    pool = [{"turns": [body, "hello"], "paid": True, "note": None} for body in list(TRUTH)[:25]]
    choose(pool, columns=(), output=output)
    with pytest.raises(ValueError, match="only 5 different rows"):
        choose([pool, output], columns=())


def test_a_round_of_json_lines_is_not_read_in_the_pools_encoding(choose):
    pool = [{"body": f"café {body}"} for body in list(TRUTH)[:25]]
    source = write_csv(pool, encoding="cp1252")
    choose(source, output="round.jsonl", encoding="cp1252")
    with pytest.raises(ValueError, match="only 5 different rows"):
        choose([source, "round.jsonl"], encoding="cp1252")


def test_a_list_field_gets_one_column(choose, learn):
    rows = choose(POOL, questions=Form(Tags))
    assert list(rows[0]) == ["id", "body", "tags", "suggested.tags", "picked"]
    for row in rows:
        truth = TRUTH[row["body"]]
        row["tags"] = ["billing"] * (truth["team"] == "billing") + ["angry"] * truth["angry"]
    later = choose([POOL, rows], questions=Form(Tags))
    accepted = [row | {"tags": row["suggested.tags"]} for row in later]
    assert learn([POOL, rows, accepted], questions=Form(Tags)).rows == 40


def test_no_labels_or_other_rows_are_overwritten(choose):
    rows = choose(write_csv(POOL), output="round.csv")
    write_csv([rows[0] | {"team": "legal"}, *rows[1:]], "round.csv")
    write_csv([row | {"suggested.team": "legal"} for row in rows], "typed_over.csv")
    Path("notes.csv").write_text("a,b\n1,2\n")
    for output in ("round.csv", "typed_over.csv", "rows.csv", "notes.csv"):
        before = Path(output).read_bytes()
        with pytest.raises(FileExistsError, match="would be overwritten"):
            choose("rows.csv", output=output)
        assert Path(output).read_bytes() == before


def test_a_round_for_another_question_is_not_overwritten(choose):
    pool = [row | {"team": "", "angry": ""} for row in POOL]
    rows = choose(pool, labels={"team": "team"})
    write_csv([row | {"team": "legal"} for row in rows], "round.csv")
    with pytest.raises(FileExistsError, match="would be overwritten"):
        choose(pool, labels={"angry": "angry"}, output="round.csv")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (POOL[:5] * 9, {}, "only 5 different rows"),
        (POOL, {"count": 0}, "count is a whole number"),
        (POOL, {"output": "round.xlsx"}, "written as .csv"),
        (POOL, {"columns": "text"}, "has no column 'text'"),
        ([row | {"picked": "today"} for row in POOL], {}, "rename your own 'picked'"),
        ([POOL, [POOL[0] | {"picked": "random", "who": "legal"}]], {}, "has no column 'team'"),
    ],
)
def test_bad_input_is_refused_before_the_encoder_is_loaded(choose, rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        choose(rows, encoder="no such folder", **options)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_tiny_pool_can_be_picked_whole(choose, size):
    assert len(choose(POOL[:size], count=size, questions={"q": noul("It is")})) == size
