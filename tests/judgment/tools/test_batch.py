import csv
import io
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from tests.judgment.samples import URL, answer_well, reply, settings
from tests.judgment.tools.batching import (
    QUESTIONS,
    batch,
    configure,
    output,
    server_fixture,  # noqa: F401
    start,
    states,
    table,
    wait_for,
    write_rows,
)
from tests.manual import blocks

CLEAN = 'id,text\n1,"Jam, again; twice"\n2,"Two\nlines, ""quoted"""\n3,Café 打印机\n'
SEMICOLONS = 'id;text\n1;"Jam, again; twice"\n2;"Two\nlines, ""quoted"""\n3;Café 打印机\n'


def test_each_row_gives_one_row_with_answers_or_an_error(server):
    rows = [{"id": 1}, "text", 7, ["x"], " "]
    write_rows(rows)
    ran = batch("--json")
    assert ran.exit_code == 0
    assert [(row["row"], row["input"]) for row in output()] == list(enumerate(rows, 1))
    assert ["answers" in row for row in output()] == [True, True, False, True, False]
    assert output()[0]["answers"]["team"]["optionId"] == "it"
    assert output()[2]["error"]["code"] == "invalid-request"
    summary = json.loads(ran.stdout)
    assert (summary["answered"], summary["failed"]) == (3, 2)
    assert summary["costUsd"] == pytest.approx(0.0012)


def test_a_column_is_the_state_and_standard_input_will_do(server):
    ran = batch("--column", "Text", source="-", stdin='{"id": 1, "text": "jam"}\n{"id": 2}\n')
    assert (ran.exit_code, states(server)) == (0, ["jam"])
    assert "missing" in output()[1]["error"]["message"]


@pytest.mark.parametrize(
    "export",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        SEMICOLONS.encode(),
        f"sep=;\n{SEMICOLONS}".encode(),
        SEMICOLONS.replace(";", "\t").replace("\t twice", "; twice").encode(),
        ("\n,\n" + CLEAN.replace("\n3", "\n\n,\n3") + ",\n\n").encode(),
        CLEAN.replace("id,text", " id , text ,").replace("机", "机,").encode(),
        (SEMICOLONS + ";\n").replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_an_export_gives_the_clean_files_result(server, export):
    Path("clean.csv").write_bytes(CLEAN.encode())
    Path("export.CSV").write_bytes(export)
    batch(source="clean.csv", output="clean.out.csv")
    batch(source="export.CSV", output="out.csv")
    assert Path("out.csv").read_bytes() == Path("clean.out.csv").read_bytes()
    assert [row["text"] for row in table()] == [
        "Jam, again; twice",
        'Two\nlines, "quoted"',
        "Café 打印机",
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", b"id,text\n1,jam\n2,jam, again\n", "line 3"),
        ("in.csv", b'id,text\n1,"jam\n2,jam\n', "line 2: is not valid CSV"),
        ("in.csv", "id,text\n1,café\n".encode("cp1252"), "line 2: is not UTF-8"),
        ("in.csv", b"text,text\n1,2\n", "twice"),
        ("in.csv", b"id,text\n", "no rows"),
        ("in.csv", b"id,texts\n1,jam\n", "did you mean 'texts'"),
        ("in.jsonl", b'{"text": "a"}\n{"text": \n', "line 2"),
        ("in.txt", b"id,text\n1,jam\n", "give --delimiter"),
        ("in.jsonl", b'"jam"\n', "leave out --column"),
        ("in.xlsx", b"PK", "export it as CSV"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_is_paid_for(server, name, content, cause):
    Path(name).write_bytes(content)
    ran = batch("--column", "text", source=name)
    assert (ran.exit_code, server.requests) == (1, [])
    assert cause in ran.stderr
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id;sum, EUR\n1;12,5\n", [{"id": "1", "sum, EUR": "12,5"}]),
        ('text\n"a, b"\nc; d\n', [{"text": "a, b"}, {"text": "c; d"}]),
        (",a,b\n0,x\n", [{"(index)": "0", "a": "x", "b": ""}]),
    ],
)
def test_the_separator_is_found_in_awkward_tables(server, text, rows):
    Path("in.csv").write_text(text)
    batch(source="in.csv")
    assert [row["input"] for row in output()] == rows


def test_a_workbook_an_array_and_a_named_encoding_share_the_clean_files_answers(server):
    pytest.importorskip("python_calamine")
    xlsxwriter = pytest.importorskip("xlsxwriter")
    with xlsxwriter.Workbook("in.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_column(0, 0, ["text", "not these"])
        workbook.add_worksheet("May").write_column(0, 0, ["Tickets in May", "text", "打印机"])
    Path("in.json").write_text(json.dumps([{"text": "打印机"}], indent=2))
    Path("in.csv").write_text("text\n打印机\n", encoding="gbk")
    assert "--encoding" in batch("--column=text", source="in.csv").stderr
    for source, *options in (["in.xlsx", "--sheet=may"], ["in.json"], ["in.csv", "--encoding=gbk"]):
        assert batch("--column=text", *options, source=source).exit_code == 0
        assert [row["input"] for row in output() if "answers" in row] == [{"text": "打印机"}]
    assert states(server) == ["打印机"]


def test_a_table_has_a_column_for_each_number_and_no_formula(server):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"]
    write_rows([{"=h": cell, "row": "-1.5", "n": -2} for cell in cells])
    batch(output="out.csv")
    rows = table()
    assert [row["'=h"] for row in rows] == [f"'{cell}" for cell in cells]
    assert sorted(state["=h"] for state in states(server)) == sorted(cells)
    wanted = {
        "row": "1",
        "input.row": "-1.5",
        "n": "-2",
        "answers.urgent.probability": "0.25",
        "answers.team.optionId": "it",
        "answers.team.probabilities.facilities": "0.2",
        "answers.mood.value": "1.1",
        "answers.mood.level": "vexed",
        "answers.mood.probabilities.2": "0.3",
        "error.code": "",
        "usage.costUsd": "0.0004",
    }
    assert wanted.items() <= rows[0].items()


def test_no_formula_appears_in_a_spreadsheet_that_expects_semicolons(server):
    harmless = "To do;\n- paper\n- toner; a = b"
    risky = ["a;=1+1;b", "a\n=1+1", 'a;"@SUM(A1)', "a\n-cmd|x", "a; +SUM(A1)", {"k": "a;=1"}]
    write_rows([harmless, *risky])
    batch(output="out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell.strip() for row in csv.reader(file, delimiter=";") for cell in row]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == ["- paper", "- toner"]
    assert table()[0]["input"] == harmless


def test_rows_that_failed_are_asked_again_once_the_address_is_put_right(server, serve):
    configure(serve(lambda e: answer_well(e) if e.json["state"] == "b" else e.reply(b"<html>")))
    assert "at least $0.0004" in batch().stderr
    configure(server)
    assert batch().exit_code == 0
    assert ["answers" in row for row in output()] == [True] * 3
    assert sorted(states(server)) == ["a", "c"]


def test_only_new_and_changed_rows_are_paid_for(server):
    batch()
    write_rows(["new", "c", "B", "a", "c"])
    assert batch().exit_code == 0
    assert sorted(states(server)[3:]) == ["B", "new"]
    assert [(row["row"], row["input"]) for row in output()] == list(
        enumerate(["new", "c", "B", "a", "c"], 1)
    )


def test_rows_with_one_state_share_a_request_and_are_billed_once(server):
    write_rows([{"id": number, "text": "jam"} for number in range(300)])
    assert batch("--column=text").exit_code == 0
    assert states(server) == ["jam"]
    assert [row["input"]["id"] for row in output() if "answers" in row] == list(range(300))
    assert [row["usage"]["costUsd"] for row in output()] == [0.0004] + [None] * 299


@pytest.mark.parametrize(
    "change",
    [
        lambda _: Path("q.json").write_text(json.dumps(QUESTIONS).replace("Today", "Now")),
        lambda server: configure(server, model="jev-latest"),
    ],
)
def test_other_questions_or_another_model_reuse_no_answer(server, change):
    batch()
    change(server)
    Path("out.jsonl").unlink()
    assert (batch().exit_code, len(server.requests)) == (0, 6)


def test_a_model_that_is_set_during_a_run_stops_it_and_costs_no_answer(server):
    def switch(exchange):
        if exchange.json["state"] == "100":
            configure(server, model="jev-latest")
        answer_well(exchange)

    write_rows(map(str, range(700)))
    server.handler = switch
    ran = batch()
    assert (ran.exit_code, len(output())) == (1, len(server.requests))
    assert "model changed" in ran.stderr
    assert {json.loads(body)["model"] for *_, body in server.requests} == {"jev-1.13.0"}
    configure(server)
    assert (batch().exit_code, len(output()), len(server.requests)) == (0, 700, 700)


@pytest.mark.parametrize("between_runs", [True, False])
def test_a_server_that_loads_another_model_adds_nothing_to_the_output(server, between_runs):
    configure(server, model="default", expectModel="*")
    server.handler = lambda e: e.reply(reply(model="small" if e.json["state"] < "d" else "large"))
    if between_runs:
        batch()
    write_rows("abcde")
    ran = batch("--concurrency=1")
    assert (ran.exit_code, [row["model"] for row in output()]) == (1, ["small"] * 3)
    assert "answers with 'large'" in ran.stderr


def test_several_columns_are_an_object_and_are_named_before_they_leave(server, home):
    Path("in.csv").write_text("Tickets\nsubject,body,customer\nJam,Again,acme\nLift,Stuck,\n")
    ran = batch("--column=subject", "--column=body", "--attribute=customer", source="in.csv")
    assert ran.stderr.startswith("Sending the columns 'subject', 'body' of in.csv.")
    assert {"subject": "Jam", "body": "Again"} in states(server)
    ledger = [
        json.loads(line) for path in home.rglob("*.jsonl") for line in path.read_text().splitlines()
    ]
    assert [row["attribution"] for row in ledger if row.get("attribution")] == [
        {"customer": "acme"}
    ]
    for others in (["--column=body"], ["--column=Subject", "--column=Body"]):
        assert "--column changed" in batch(*others, source="in.csv").stderr


def test_a_whole_row_is_sent_without_its_attribution(server):
    write_rows([{"text": "Jam", "Customer": "acme"}])
    assert batch("--attribute=customer").stderr.startswith("Sending the column 'text' of")
    assert "--attribute changed" in batch().stderr
    assert states(server) == [{"text": "Jam"}]


def test_a_dry_run_counts_what_is_left_and_touches_nothing(server):
    assert "Requests still to send: 3" in batch("--dry-run").stdout
    assert not list(Path().glob("out*"))
    batch()
    write_rows([7, "z" * 4000, "a", "z" * 4000])
    before = {path: path.read_bytes() for path in Path().glob("out*")}
    told = json.loads(batch("--dry-run", "--retry-failed", "--json").stdout)
    assert (told["rows"], told["requests"], told["firstState"]) == (4, 1, "z" * 4000)
    assert told["estimatedCostUsd"] == pytest.approx(0.001, rel=0.1)
    Path("judge.json").write_text(json.dumps(settings(server.url)))
    assert "Cost: unknown" in batch("--dry-run").stdout
    assert {path: path.read_bytes() for path in Path().glob("out*")} == before
    assert len(server.requests) == 3


def test_half_an_emoji_costs_one_row_and_numbers_come_back_as_written(server):
    lines = ['{"text":"a","sum":12345678901234567.89,"n":[1.10,-1e5]}', r'{"text":"b\ud83d"}']
    Path("in.jsonl").write_text("\n".join(lines))
    assert batch("--column=text").exit_code == 0
    assert lines[0] in Path("out.jsonl").read_text(encoding="utf-8")
    assert output()[1]["error"]["code"] == "invalid-request"
    batch("--column=text", output="out.csv")
    assert ',12345678901234567.89,"[1.10,-1e5]",' in Path("out.csv").read_text(encoding="utf-8")


def test_nan_in_a_column_that_is_not_sent_spoils_nothing(server):
    write_rows([{"text": "a", "sum": float("nan")}, {"text": float("nan"), "sum": 1}])
    assert (batch("--column=Text").exit_code, states(server)) == (0, ["a"])
    assert "NaN" in output()[1]["error"]["message"]


@pytest.mark.parametrize("mixed_already", [False, True])
def test_rows_that_come_back_do_not_bring_another_models_answers(server, mixed_already):
    configure(server, model="default", expectModel="*")
    server.handler = lambda e: e.reply(reply(model="small" if e.json["state"] < "d" else "large"))
    for rows in ("abc", "de"):
        write_rows(rows)
        assert batch().exit_code == 0
    if mixed_already:  # An older release did not look, and its job must still resume.
        with closing(sqlite3.connect("out.jsonl.progress")) as database, database:
            database.execute("UPDATE job SET job = json_remove(job, '$.oneModel')")
    write_rows("abcde")
    for ran in (batch(), batch()):
        assert (ran.exit_code, len(output())) == ((0, 5) if mixed_already else (1, 2))
        assert mixed_already or "['large', 'small']" in ran.stderr
    assert len(server.requests) == 5


@pytest.mark.parametrize("rows", [["a", "b", "c", "new"], ["new", "c", "b", "a"]])
@pytest.mark.parametrize("same_url", [True, False])
def test_a_progress_file_of_the_first_release_resumes(server, respx_mock, rows, same_url):
    """It holds answers to a and c, and an invalid reply to b, all from `URL`."""
    for path in (Path(__file__).parent / "released").iterdir():
        shutil.copy(path, path.name)
    route = respx_mock.post(URL if same_url else f"{URL}/moved").respond(json=reply())
    Path("judge.json").write_text(json.dumps(settings(URL if same_url else f"{URL}/moved")))
    write_rows(rows)
    assert batch().exit_code == batch().exit_code == 0
    asked = {json.loads(call.request.content)["state"] for call in route.calls}
    assert asked == ({"new"} if same_url else {"new", "b"} if rows[0] == "a" else set(rows))
    assert route.call_count == len(asked)
    assert [row["input"] for row in output() if "error" in row] == ["b"] * same_url


def test_a_dry_run_does_not_convert_the_first_releases_progress_file(server):
    for path in (Path(__file__).parent / "released").iterdir():
        shutil.copy(path, path.name)
    configure(SimpleNamespace(url=URL))
    before = {path: path.read_bytes() for path in Path().glob("out*")}
    assert "Requests still to send: 0" in batch("--dry-run").stdout
    assert {path: path.read_bytes() for path in Path().glob("out*")} == before


def test_the_output_of_a_killed_run_of_the_first_release_is_kept(server):
    for path in (Path(__file__).parent / "released").iterdir():
        shutil.copy(path, path.name)
    with closing(sqlite3.connect("out.jsonl.progress")) as database, database:
        database.execute("UPDATE job SET job = json_remove(job, '$.output')")
    Path("out.jsonl").write_text("my notes")
    assert (batch().exit_code, len(output()), states(server)) == (0, 3, ["b"])
    assert Path("out.jsonl.old").read_text() == "my notes"


def test_the_first_releases_answers_are_not_reused_for_other_questions(server):
    for path in (Path(__file__).parent / "released").iterdir():
        shutil.copy(path, path.name)
    Path("q.json").write_text(json.dumps(QUESTIONS).replace("Today", "Now"))
    assert "the questions changed" in batch().stderr
    Path("out.jsonl").unlink()
    assert (batch().exit_code, len(server.requests)) == (0, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a colon in a file's name")
def test_an_output_whose_name_looks_like_a_uri_has_its_own_progress_file(server):
    before = {*Path().iterdir()}
    assert batch(output="file:a?b.jsonl").exit_code == 0
    assert {*Path().iterdir()} - before == {Path("file:a?b.jsonl"), Path("file:a?b.jsonl.progress")}


def test_a_finished_job_is_not_paid_for_again_even_without_its_output(server):
    batch()
    first = Path("out.jsonl").read_bytes()
    assert batch().exit_code == 0
    Path("out.jsonl").unlink()
    assert batch().exit_code == 0
    assert (Path("out.jsonl").read_bytes(), len(server.requests)) == (first, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda _: Path("q.json").write_text(json.dumps(QUESTIONS).replace("Today", "Now")),
            "the questions changed",
        ),
        (lambda server: configure(server, model="jev-1.14.0"), "the model changed"),
        (lambda _: Path("out.jsonl").write_text("my notes"), "was edited"),
        (lambda _: Path("out.jsonl.progress").unlink(), "no record"),
        (lambda _: Path("out.jsonl.progress").write_text("scribble" * 99), "cannot be used"),
    ],
)
def test_a_second_run_refuses_to_mix_jobs_or_overwrite_work(server, change, cause):
    batch()
    change(server)
    before = Path("out.jsonl").read_bytes()
    ran = batch()
    assert (ran.exit_code, len(server.requests)) == (1, 3)
    assert cause in ran.stderr
    assert Path("out.jsonl").read_bytes() == before


def test_deleting_the_output_starts_a_changed_job_afresh(server):
    batch()
    write_rows(["z"])
    Path("out.jsonl").unlink()
    batch()
    assert ([row["input"] for row in output()], states(server)[3:]) == (["z"], ["z"])


def test_a_bad_key_stops_the_run_and_marks_no_row(server):
    write_rows(map(str, range(500)))
    server.handler = lambda exchange: exchange.reply({}, 401)
    ran = batch()
    assert (ran.exit_code, output()) == (1, [])
    assert "unauthorized" in ran.stderr
    assert len(server.requests) <= 50


def test_a_spent_quota_stops_the_run_which_then_resumes(server):
    write_rows(map(str, range(60)))
    configure(server, quota={"callsPerHour": 25})
    ran = batch()
    assert (ran.exit_code, len(server.requests)) == (1, 25)
    assert "quota-exceeded" in ran.stderr
    configure(server)
    assert batch().exit_code == 0
    assert len(output()) == len(server.requests) == 60


@pytest.mark.parametrize(
    ("output", "cause"), [("in.jsonl", "is the input"), ("o.xlsx", ".csv"), ("a/o.csv", "folder")]
)
def test_an_unusable_output_is_refused(server, output, cause):
    ran = batch(output=output)
    assert (ran.exit_code, server.requests) == (2, [])
    assert cause in ran.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_after_kill_9_every_row_appears_once_and_no_finished_row_is_paid_again(server):
    write_rows(map(str, range(200)))
    stuck = {"5", "50", "90", "120"}
    server.handler = lambda e: e.pause(60) if e.json["state"] in stuck else answer_well(e)
    with start("--concurrency=4", "--timeout-ms=99000") as process:
        wait_for(lambda: stuck <= set(states(server)) and Path("out.jsonl").read_bytes())
        assert "another run" in batch("--dry-run").stderr
        assert "another run" in batch().stderr
        process.kill()
    server.handler = answer_well
    written = Path("out.jsonl").read_bytes()
    for edited in (written.replace(b"0.25", b"0.75", 1), written + b"my note"):
        if edited != written:
            Path("out.jsonl").write_bytes(edited)
            assert "was edited" in batch().stderr
            assert Path("out.jsonl").read_bytes() == edited
    Path("out.jsonl").write_bytes(written)
    assert batch().exit_code == 0
    assert [(row["input"], "answers" in row) for row in output()] == [
        (str(number), True) for number in range(200)
    ]
    assert {state for state, times in Counter(states(server)).items() if times > 1} == stuck


def test_kill_9_takes_no_earlier_answer_out_of_the_output(server):
    batch()
    before = Path("out.jsonl").read_bytes()
    write_rows(["stuck", "a", "b", "c", "d", "e"])
    server.handler = lambda e: e.pause(60) if e.json["state"] == "stuck" else answer_well(e)
    with start("--concurrency=2", "--timeout-ms=99000") as process:
        wait_for(lambda: "e" in states(server))
        process.kill()
    assert Path("out.jsonl").read_bytes() == before
    server.handler = answer_well
    assert (batch().exit_code, len(output()), states(server).count("d")) == (0, 6, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be removed")
@pytest.mark.parametrize("resumed", [[], ["c"]])
@pytest.mark.parametrize("edit", [None, "my notes"])
def test_an_output_that_is_edited_or_removed_during_a_run_costs_no_answer(server, resumed, edit):
    def meddle(exchange):
        if exchange.json["state"] == "a":
            Path("out.jsonl").write_text(edit) if edit else Path("out.jsonl").unlink()
        answer_well(exchange)

    write_rows(resumed)
    batch()
    write_rows("abc")
    server.handler = meddle
    ran = batch()
    assert (ran.exit_code, "out.jsonl cannot be written" in ran.stderr) == (1, True)
    if edit:
        assert Path("out.jsonl").rename("mine").read_text() == edit
    assert (batch().exit_code, len(output()), len(server.requests)) == (0, 3, 3)


def test_a_full_disk_loses_no_answer_in_flight(server):
    resource = pytest.importorskip("resource")
    write_rows(f"{number} {'x' * 50_000}" for number in range(60))
    roomy = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_up(exchange):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1_000_000, roomy[1]))
        answer_well(exchange)

    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    server.handler = fill_up
    with start(stderr=subprocess.PIPE) as process:
        assert b"out.jsonl cannot be written: File too large" in process.stderr.read()
    server.handler = answer_well
    assert (batch().exit_code, len(output()), len(server.requests)) == (0, 60, 60)


def test_ctrl_c_while_the_input_is_read_has_the_same_exit_status(server):
    class Interrupted(io.BytesIO):
        def read(self, size=-1):
            if size:
                raise KeyboardInterrupt
            return b""

        read1 = readinto = readline = read

    ran = batch(source="-", stdin=Interrupted())
    assert (ran.exit_code, server.requests, list(Path().glob("out*"))) == (130, [], [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_keeps_the_answers_in_flight(server):
    write_rows(map(str, range(50)))
    release = threading.Event()
    server.handler = lambda exchange: release.wait(60) and answer_well(exchange)
    with start("--concurrency=4", stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(server.requests) == 4)
        process.send_signal(signal.SIGINT)
        assert any(b"Stopping" in line for line in process.stderr)
        release.set()
        assert b"resume" in process.stderr.read()
    assert (process.returncode, len(output())) == (130, 4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("first", ["SIGINT", "SIGHUP"])
def test_a_second_signal_gives_up_the_requests_in_flight_but_no_answer(server, first):
    server.handler = lambda e: e.pause(60) if e.json["state"] in "ac" else answer_well(e)
    write_rows("abc")
    with start("--concurrency=2", "--timeout-ms=99000", stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(server.requests) == 3)
        process.send_signal(getattr(signal, first))
        assert any(b"Stopping" in line for line in process.stderr)
        process.terminate()
        said = process.stderr.read()
    assert b"resume" in said
    assert b"at least $" in said  # The requests that were given up may still be billed.
    assert (process.returncode, [row["input"] for row in output()]) == (130, ["b"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_a_bar_with_the_running_cost(server):
    import os
    import pty

    ours, theirs = pty.openpty()
    with start(stderr=theirs):
        pass
    shown = os.read(ours, 9999).decode()
    os.close(ours)
    os.close(theirs)
    assert "#]  3/3  $0.001200" in shown


def test_the_command_in_the_manual(server, home):
    Path("tickets.csv").write_text(CLEAN, encoding="utf-8")
    Path("triage.toml").write_text(blocks("docs/guides/batch.md", "toml")[0])
    answers = {name: reply()["answers"][name] for name in ("urgent", "team")}
    server.handler = lambda exchange: exchange.reply(reply(answers=answers))
    connection = f'protocol = "system-one"\nbaseUrl = "{server.url}"\nmodel = "jev-1.13.0"'
    (home / "judgment.toml").write_text(f"[connections.main]\n{connection}")
    for line in blocks("docs/guides/batch.md", "sh"):
        assert CliRunner().invoke(main, line.split()[1:]).exit_code == 0
    assert [row["answers.team.optionId"] for row in table("judged.csv")] == ["it"] * 3
