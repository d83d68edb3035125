"""Running `dsh-judgment batch` in the working folder, against a loopback server."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment._bulk import connection
from dsh_judgment._cli import main
from tests.judgment.samples import answer_well, settings

QUESTIONS = {
    "urgent": {"kind": "noul", "prompt": "Today?"},
    "team": {"kind": "choice", "prompt": "Who?", "options": {"facilities": None, "it": None}},
    "mood": {"kind": "score", "prompt": "How cross?", "levels": ["calm", "vexed", "livid"]},
}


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


@pytest.fixture(name="server")
def server_fixture(serve, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_S", 0.002)
    server = serve(answer_well)
    configure(server)
    Path("q.json").write_text(json.dumps(QUESTIONS))
    write_rows(["a", "b", "c"])
    return server


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(*options, **streams):
    return subprocess.Popen([sys.executable, "-m", "dsh_judgment", *command(), *options], **streams)
