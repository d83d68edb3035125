"""`--home` stands in for `$DSH_HOME` on every command."""

import json
import os

import click
import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from dsh_judgment.testing import FakeServer


def command_lines(group=main, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        is_group = isinstance(command, click.Group)
        yield from command_lines(command, (*words, name)) if is_group else [(*words, name)]


@pytest.mark.parametrize("words", list(command_lines()), ids=" ".join)
def test_every_command_takes_it(words):
    assert CliRunner().invoke(main, [*words, "--help"]).stdout.count("--home") == 1


def test_settings_and_the_ledger_are_in_that_folder_alone(home, tmp_path):
    def run(*words):
        ran = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
        return json.loads(ran.stdout)

    with FakeServer({"q1": 0.9}) as server:
        settings = f'[connections.mine]\npreset = "llama-cpp"\nbaseUrl = "{server.url()}"'
        (tmp_path / "judgment.toml").write_text(settings)
        assert run("ask", "Hi", "--noul", "Polite?", "--home", tmp_path)["connection"] == "mine"
    assert run("--home", tmp_path, "status")["configured"]
    assert run("ledger", "--home", tmp_path) != run("ledger")
    assert (os.environ["DSH_HOME"], list(home.iterdir())) == (str(home), [])
