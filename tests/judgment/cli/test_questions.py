"""`--questions module:Class`."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from dsh_judgment.testing import FakeServer

SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from enum import Enum
from typing import Annotated
from dsh_judgment import Ask, Form

Team = Enum("Team", {"BILLING": "billing", "SALES": "sales"})

@dataclass
class Triage:
    team: Annotated[Team, Ask("Who?")]
    urgent: Annotated[bool, Ask("Today?")]

@dataclass
class Wordy:
    summary: str

form = Form(Triage)
"""


@pytest.fixture(autouse=True)
def server():
    Path("app").mkdir()
    for name in ("my_forms.py", "app/my_forms.py"):
        Path(name).write_text(SOURCE)
    Path("broken.py").write_text("1 / 0")
    with FakeServer({"team": "sales", "urgent": 0.9}) as server:
        Path("settings.json").write_text(json.dumps(server.config()))
        yield server
    for name in ("my_forms", "app", "app.my_forms"):
        sys.modules.pop(name, None)


def run(*arguments):
    return CliRunner().invoke(main, [*arguments, "--config", "settings.json"])


@pytest.mark.parametrize(
    "named", ["my_forms:Triage", "my_forms:form", "app.my_forms:Triage", "app/my_forms.py:Triage"]
)
def test_a_class_gives_the_questions(named):
    before = list(sys.path)
    assert "team: sales" in run("ask", "Hello", "--questions", named).stdout
    assert sys.path == before


@pytest.mark.parametrize(
    ("named", "words"),
    [("gone/my_forms.py:Triage", "FileNotFoundError"), ("app/my_forms.py:Triage", "rename the")],
)
def test_no_module_of_the_same_name_stands_in_for_a_file(named, words, server):
    assert run("ask", "Hello", "--questions", "my_forms:Triage").exit_code == 0
    assert words in run("ask", "Hello", "--questions", named).stderr
    assert len(server.asks) == 1


def test_a_batch_takes_a_class():
    Path("in.csv").write_text("text\nHello\n")
    options = ["--column", "text", "--questions", "my_forms:Triage", "--output", "out.jsonl"]
    assert run("batch", "in.csv", *options).exit_code == 0
    assert '"sales"' in Path("out.jsonl").read_text()


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ("no_forms:Triage", "No module named 'no_forms'"),
        ("my_forms:Triag", "no attribute 'Triag'"),
        ("my_forms:Wordy", "Wordy.summary: a judge cannot answer with str"),
        ("broken:Triage", "ZeroDivisionError"),
        ("my_forms.py", "name the class too"),
        ("missing.toml", "does not exist"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_sent(named, words, server):
    result = run("ask", "Hello", "--questions", named)
    assert result.exit_code
    assert words in result.stderr
    assert not server.asks
