import json
import shutil
import stat
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from dsh_judgment import Client, JudgmentError, choice
from dsh_judgment._cli import main
from tests.judgment.samples import KEY, QUESTIONS, TICKET, URL, answer_well, reply, settings

TEXT_QUESTIONS = QUESTIONS | {"team": choice("Who?", ["facilities", "it"])}
LOW_SUM = reply(team={"probabilities": {"it": 0.8, "facilities": 0.15}})


def report(*arguments):
    return json.loads(table(*arguments, "--json"))


def table(*arguments):
    return CliRunner().invoke(main, ["ledger", *arguments], catch_exceptions=False).output


def test_a_row_before_sending_and_one_after(connect, serve, ledger_rows, home):
    on_arrival = []
    server = serve(lambda exchange: (on_arrival.extend(ledger_rows()), answer_well(exchange)))
    config = settings(server.url + "/ask?token=hush", argmaxTolerance=0.01)
    judge = connect(config | {"purposes": {"triage": {"connection": "main"}}})

    result = judge.ask(TICKET, QUESTIONS, purpose="triage", attribution={"tenant": "acme"})

    dispatch, settled = ledger_rows()
    assert on_arrival == [dispatch]
    shared = {"v": 1, "id": dispatch["id"], "purpose": "triage", "connection": "main"}
    shared |= {"model": "jev-1.13.0", "fingerprint": result.fingerprint}
    assert dispatch == shared | {
        "event": "dispatch",
        "at": dispatch["at"],
        "kind": "ask",
        "protocol": "system-one",
        "endpoint": server.url + "/ask",
        "argmaxTolerance": 0.01,
        "requestBytes": len(server.requests[0][2]),
        "questions": 3,
        "optionCounts": [2, 3],
        "attribution": {"tenant": "acme"},
    }
    usage = {
        "inputTokens": 400,
        "outputTokens": 50,
        "latencyMs": result.usage.latency_ms,
        "costUsd": None,
    }
    assert settled == shared | {
        "event": "settled",
        "at": settled["at"],
        "outcome": "ok",
        "usage": usage,
        "requestId": "req_1",
    }
    (day,) = (home / "judgment-ledger").iterdir()
    assert day.stem == dispatch["at"][:10]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (day, day.parent)] == [0o600, 0o700]


def test_failures_are_recorded_without_any_content(
    respx_mock, ledger_rows, home, monkeypatch, caplog
):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level("DEBUG", "dsh_judgment")
    judge = Client(settings(credentialRef="MY_KEY", quota={"callsPerHour": 9}))
    echoed = reply(answers=reply()["answers"] | {TICKET: None})
    for status, body in ((200, LOW_SUM), (400, {"detail": f"{KEY} Who mends it?"}), (200, echoed)):
        respx_mock.post(URL).respond(status, json=body)
        with pytest.raises(JudgmentError):
            judge.ask(TICKET, QUESTIONS)
    judge.health()

    rows = ledger_rows()
    assert [row["kind"] for row in rows[::2]] == ["ask", "ask", "ask", "health"]
    assert [row["errorCode"] for row in rows[1:4:2]] == ["invalid-response", "invalid-request"]
    assert rows[1]["usage"]["inputTokens"] == 400
    assert rows[1]["validation"] == {
        "rule": "distribution-normalized",
        "questionId": "team",
        "optionCount": 2,
        "sum": 0.95,
        "tolerance": 0.02,
    }
    assert rows[1]["id"] in caplog.messages[0]
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    for private in (KEY, TICKET, "Who mends it?", "facilities"):
        assert private.encode() not in stored + caplog.text.encode()


def test_it_can_be_switched_off(respx_mock, home):
    respx_mock.post(URL).respond(json=reply())
    Client(settings() | {"ledger": {"enabled": False}}).ask(TICKET, QUESTIONS)
    assert not list(home.iterdir())


def test_a_torn_line_harms_no_other(respx_mock, home):
    respx_mock.post(URL).respond(json=reply())
    judge = Client(settings())
    judge.ask(TICKET, QUESTIONS)
    (day,) = (home / "judgment-ledger").iterdir()
    for writer in (judge, Client(settings()), None):
        with day.open("ab") as file:
            file.write(b'{"event":"settled","v":1,"id":"\xe4\xb8')
        if writer:
            writer.ask(TICKET, QUESTIONS)
    total = report()["total"]
    assert (total["calls"], total["unsettled"], total["inputTokens"]) == (3, 0, 1200)


def test_a_deleted_ledger_starts_again(respx_mock, home, ledger_rows):
    respx_mock.post(URL).respond(json=reply())
    judge = Client(settings())
    for _ in range(2):
        judge.ask(TICKET, QUESTIONS)
    shutil.rmtree(home / "judgment-ledger")
    judge.ask(TICKET, QUESTIONS)
    assert len(ledger_rows()) == 2


FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
UNWRITABLE = (
    "import os; open(os.environ['DSH_HOME'] + '/file', 'w'); os.environ['DSH_HOME'] += '/file'"
)


@pytest.mark.parametrize("fault", [FULL_DISK, UNWRITABLE], ids=["full", "unwritable"])
def test_a_bad_disk_blocks_only_a_call_with_a_quota(serve, fault):
    server = serve(answer_well)
    program = f"""{fault}
from dsh_judgment import Client
judge = Client({settings(server.url)})
for _ in range(3):
    judge.ask("state", {TEXT_QUESTIONS})
print(Client({settings(server.url, quota={"callsPerHour": 9})}).health().error)
"""
    run = subprocess.run(
        [sys.executable, "-B", "-c", program], capture_output=True, text=True, check=True
    )
    assert len(server.requests) == 3
    assert run.stderr.count("unrecorded") == 1
    assert "quota cannot be counted" in run.stdout


KILLER = """
import itertools, os, random, time
from dsh_judgment import Client

judge, rng = Client({config}), random.Random(3)
judge.ask("warm up", {questions})
for victim in range(55):
    hears, tells = os.pipe()
    if not (child := os.fork()):
        for serial in itertools.count():
            judge.ask(f"{{victim}} {{serial}}", {questions})
            os.write(tells, b".")
    os.close(tells)
    os.read(hears, 1)
    time.sleep(rng.uniform(0, 0.01))
    os.kill(child, 9)
    os.wait()
"""


def test_every_request_that_the_server_saw_survives_kill_9(serve, home):
    server = serve(answer_well)
    config = settings(server.url, quota={"callsPerHour": 10**6})
    program = KILLER.format(config=config, questions=TEXT_QUESTIONS)
    subprocess.run([sys.executable, "-c", program], check=True)

    seen, judge = set(), Client(config)
    for _, _, body in list(server.requests):
        with suppress(ValueError):  # killed in the middle of sending
            seen.add(judge.fingerprint(json.loads(body)["state"], TEXT_QUESTIONS))
    recorded = set()
    for day in (home / "judgment-ledger").iterdir():
        for line in day.read_bytes().splitlines():
            with suppress(ValueError):
                row = json.loads(line)
                recorded.add((row["event"], row["fingerprint"]))
    assert len(seen) >= 55
    assert {("dispatch", fingerprint) for fingerprint in seen} <= recorded
    assert report()["total"]["unsettled"] == len(report("--unsettled")) > 0


# Rows as the first release wrote them. They must open in every later one.
VERSION_1 = """\
{"event":"dispatch","v":1,"id":"ID","at":"DAYT23:59:59Z","purpose":PURPOSE,"connection":"main",\
"model":"jev-latest","fingerprint":"fID","kind":"ask","protocol":"system-one","endpoint":"",\
"argmaxTolerance":0.01,"requestBytes":9,"questions":2,"optionCounts":[3,40]}
{"event":"settled","v":1,"id":"ID","at":"DAYT23:59:59.5Z","purpose":PURPOSE,"connection":"main",\
"model":"jev-1.14.0","fingerprint":"fID","requestId":"rID","outcome":OUTCOME,\
"usage":{"inputTokens":100,"outputTokens":null,"latencyMs":ID,"costUsd":0.5}}
"""
REJECTED = (
    '"error","errorCode":"invalid-response",'
    '"validation":{"rule":"distribution-normalized","optionCount":40,"sum":0.9ID}'
)


@pytest.fixture
def history(home):
    """101 calls: 1 to 4 rejected, 1 to 60 for triage on the first day, and the last unsettled."""
    (home / "judgment-ledger").mkdir()
    for call in range(1, 102):
        day, purpose = ("2026-12-01", '"triage"') if call <= 60 else ("2026-12-02", "null")
        rows = VERSION_1.replace("OUTCOME", REJECTED if call <= 4 else '"ok"')
        rows = rows.replace("DAY", day).replace("PURPOSE", purpose).replace("ID", str(call))
        with (home / f"judgment-ledger/{day}.jsonl").open("a") as file:
            file.write(rows if call <= 100 else rows.splitlines()[0])


@pytest.mark.usefixtures("history")
class TestTheCommand:
    def test_totals(self):
        assert report()["total"] == {
            "calls": 101,
            "errors": {"invalid-response": 4},
            "cancelled": 0,
            "unsettled": 1,
            "inputTokens": 10_000,
            "outputTokens": None,
            "costUsd": 50.0,
            "callsWithUnknownUsage": 1,
            "callsWithUnknownCost": 1,
            "latencyMs": {"p50": 50, "p95": 95, "p99": 99},
        }
        assert "4 invalid-response, 1 unsettled" in table()

    @pytest.mark.parametrize(
        ("by", "calls"),
        [
            ("purpose", {None: 41, "triage": 60}),
            ("day", {"2026-12-01": 60, "2026-12-02": 41}),
            ("connection", {"main": 101}),
            ("model", {"jev-1.14.0": 100, "jev-latest": 1}),
        ],
    )
    def test_groups(self, by, calls):
        assert {group[by]: group["calls"] for group in report("--by", by)["groups"]} == calls

    def test_days(self):
        assert report("--since", "2026-12-02")["total"]["calls"] == 41
        assert report("--until", "2026-12-01")["total"]["calls"] == 60
        assert "No calls" in table("--since", "2026-12-03")

    def test_lookups(self):
        assert [call["dispatch"]["id"] for call in report("--unsettled")] == ["101"]
        assert report("--find", "r7") == report("--find", "f7") == report("--find", "7") != []
        assert "r7" in table("--find", "f7")
        assert report("--find", "unknown") == []

    def test_rejections(self):
        few, many = report("--rejections")
        assert (few["optionCount"], few["replies"], few["rejected"], few["sum"]) == (
            3,
            100,
            0,
            None,
        )
        assert (many["rejectionRate"], many["sum"]) == (
            0.04,
            {"min": 0.91, "mean": 0.925, "max": 0.94},
        )
        assert "4.0%" in table("--rejections")
