import csv
import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from tests.judgment.samples import answer_well, reply, settings
from tests.manual import blocks

QUESTIONS = {
    "urgent": {"kind": "noul", "prompt": "Today?"},
    "team": {"kind": "choice", "prompt": "Who?", "options": {"facilities": None, "it": None}},
    "mood": {"kind": "score", "prompt": "How cross?", "levels": ["calm", "vexed", "livid"]},
}
CLEAN = 'id,text\n1,"Jam, again; twice"\n2,"Two\nlines, ""quoted"""\n3,Café 打印机\n'
SEMICOLONS = 'id;text\n1;"Jam, again; twice"\n2;"Two\nlines, ""quoted"""\n3;Café 打印机\n'


def command(source="in.jsonl", output="out.jsonl"):
    return ["batch", source, "--questions=q.json", f"--output={output}", "--config=judge.json"]


def batch(*options, stdin=None, **files):
    return CliRunner().invoke(main, [*command(**files), *options], stdin, catch_exceptions=False)


def write_rows(rows):
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def output(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def table(name="out.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def states(server):
    return [json.loads(body)["state"] for *_, body in server.requests]


def configure(server, **fields):
    fields["price"] = {"inputPerMillionUsd": 1}
    Path("judge.json").write_text(json.dumps(settings(server.url, **fields)))


@pytest.fixture
def server(serve):
    server = serve(answer_well)
    configure(server)
    Path("q.json").write_text(json.dumps(QUESTIONS))
    write_rows(["a", "b", "c"])
    return server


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
        ("in.csv", f"Tickets\n{CLEAN}".encode(), "title"),
        ("in.csv", f"Tickets,\n{CLEAN}".encode(), "title"),
        ("in.csv", f"Tickets\n{SEMICOLONS}".encode(), "title"),
        ("in.csv", b"id,text\n1,jam\n2,jam, again\n", "line 3"),
        ("in.csv", b'id,text\n1,"jam\n2,jam\n', "line 2: is not valid CSV"),
        ("in.csv", "id,text\n1,café\n".encode("cp1252"), "line 2: is not UTF-8"),
        ("in.csv", b"text,text\n1,2\n", "twice"),
        ("in.csv", b"id,text\n", "no rows"),
        ("in.csv", b"id,texts\n1,jam\n", "did you mean 'texts'"),
        ("in.jsonl", b'{"text": "a"}\n{"text": \n', "line 2"),
        ("in.json", b'[{"text": "a"}, {"text": "b"}]', "one JSON array"),
        ("in.txt", b'[{"text": "a"}, {"text": "b"}]', "one JSON array"),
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


def test_answers_behind_an_open_first_row_are_not_dropped_for_a_changed_input(server):
    def refuse_the_first(exchange):
        wait_for(lambda: len(server.requests) >= 3)
        exchange.reply(*(({}, 401) if exchange.json["state"] == "a" else (reply(), 200)))

    server.handler = refuse_the_first
    assert (batch().exit_code, output()) == (1, [])
    write_rows(["z", "b", "c"])
    assert "the input changed" in batch().stderr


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
        (lambda _: write_rows(["a", "B", "c"]), "the input changed"),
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


def test_a_second_run_asks_again_after_an_outage_but_not_after_an_invalid_reply(server):
    replies = {"a": ({}, 503), "b": (reply(urgent={"noul": 7}), 200), "c": (reply(), 200)}
    server.handler = lambda exchange: exchange.reply(*replies[exchange.json["state"]])
    batch("--attempts=1")
    before = Path("out.jsonl").read_bytes()
    replies["a"] = ({}, 401)
    assert batch().exit_code == 1
    assert Path("out.jsonl").read_bytes() == before
    server.handler = answer_well
    assert batch().exit_code == 0
    assert ["answers" in row for row in output()] == [True, False, True]
    assert states(server)[3:] == ["a", "a"]


def test_a_bad_key_stops_the_run_and_marks_no_row(server):
    write_rows(map(str, range(500)))
    server.handler = lambda exchange: exchange.reply({}, 401)
    ran = batch()
    assert (ran.exit_code, output()) == (1, [])
    assert "unauthorized" in ran.stderr
    assert len(server.requests) <= 8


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


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(*options, **streams):
    return subprocess.Popen([sys.executable, "-m", "dsh_judgment", *command(), *options], **streams)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_after_kill_9_every_row_appears_once_and_no_finished_row_is_paid_again(server):
    write_rows(map(str, range(200)))
    stuck = {"5", "50", "90", "120"}
    server.handler = lambda e: e.pause(60) if e.json["state"] in stuck else answer_well(e)
    with start("--concurrency=4", "--timeout-ms=99000") as process:
        wait_for(lambda: stuck <= set(states(server)))
        assert "another run" in batch().stderr
        process.kill()
    with Path("out.jsonl").open("a") as file:
        file.write('{"row": 6, "inp')
    server.handler = answer_well
    assert batch().exit_code == 0
    assert [(row["input"], "answers" in row) for row in output()] == [
        (str(number), True) for number in range(200)
    ]
    assert {state for state, times in Counter(states(server)).items() if times > 1} == stuck


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_keeps_the_answers_in_flight(server):
    write_rows(map(str, range(50)))
    release = threading.Event()
    server.handler = lambda exchange: release.wait(60) and answer_well(exchange)
    with start("--concurrency=4", stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(server.requests) == 4)
        process.send_signal(signal.SIGINT)
        assert b"Stopping" in process.stderr.readline() + process.stderr.readline()
        release.set()
        assert b"resume" in process.stderr.read()
    assert (process.returncode, len(output())) == (130, 4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_second_signal_of_either_kind_ends_the_process(server):
    server.handler = lambda exchange: exchange.pause(60)
    with start(stderr=subprocess.PIPE) as process:
        wait_for(lambda: server.requests)
        process.send_signal(signal.SIGINT)
        assert b"Stopping" in process.stderr.readline() + process.stderr.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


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
    assert (
        CliRunner().invoke(main, blocks("docs/guides/batch.md", "sh")[0].split()[1:]).exit_code == 0
    )
    assert [row["answers.team.optionId"] for row in table("judged.csv")] == ["it"] * 3
