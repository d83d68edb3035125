"""Every command takes `--home` in place of $DSH_HOME."""

import json
import os

import pytest
from click.testing import CliRunner

from dsh_reviewer import Reviewer
from dsh_reviewer._cli import main
from tests.reviewer.scripted import scoring


def invoke(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)])


def test_report_reads_the_given_home(tmp_path, home):
    with Reviewer(scoring(90), home=tmp_path / "other") as reviewer:
        reviewer.run(lambda messages: "Quick.", "How fast is light?")
    for given in (["report", "--home", "{}"], ["--home", "{}", "report"]):
        arguments = [each.format(tmp_path / "other") for each in given]
        assert json.loads(invoke(*arguments, "--json").stdout)["total"]["turns"] == 1
    assert os.environ["DSH_HOME"] == str(home)


@pytest.mark.parametrize(
    "arguments", [["review", "--prompt=a", "--reply=b"], ["eval", "pairs.jsonl"], ["serve"]]
)
def test_the_given_homes_settings_are_read(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.jsonl").write_text('{"prompt": "a", "good": "b", "bad": "c"}')
    (tmp_path / "answer-reviewer.json").write_text("{")
    assert str(tmp_path / "answer-reviewer.json") in invoke(*arguments, "--home", tmp_path).stderr


def test_the_plugin_is_looked_for_in_the_given_home(tmp_path):
    assert (
        str(tmp_path / "other") in invoke("dsh", "uninstall", "--home", tmp_path / "other").output
    )
