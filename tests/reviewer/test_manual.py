"""The manual's examples, run as they are printed."""

import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer._cli import main
from tests.manual import ROOT, blocks, run_examples
from tests.reviewer.scorers.test_judge_scorer import Judge

from .scripted import Script, chat_reply, verdict


@pytest.fixture
def base_url(serve):
    def handler(exchange):
        score = 90 if "km/s" in exchange.json["messages"][-1]["content"] else 40
        exchange.reply(chat_reply(verdict(score)))

    return f"{serve(handler).url}/v1"


def test_the_reviewer_page(base_url, monkeypatch, caplog):
    monkeypatch.setenv("MY_API_KEY", "key")
    agent = Script("Fast.", "About 300,000 km/s.")
    names = run_examples("docs/reviewer.md", base_url=base_url, agent=agent, judge=Judge())
    names["reviewer"].close()
    assert (names["outcome"].gain, names["review"].decision, caplog.text) == (50, "pass", "")


def test_the_settings_and_api_pages(settings_file):
    settings_file.write_text(blocks("docs/reviewer-settings.md", "json")[0])
    assert run_examples("docs/reviewer-settings.md")["reviewer"].settings.review_model == "my-model"
    assert run_examples("docs/reviewer-page.md")["app"].routes


def test_the_commands_page(base_url, configure):
    page = "docs/reviewer-commands.md"
    configure(reviewProvider="mine", reviewModel="m", providers={"mine": {"baseUrl": base_url}})
    for name, rows in zip(("replies.jsonl", "pairs.jsonl"), blocks(page, "jsonl"), strict=True):
        Path(name).write_text(rows)
    for line in "".join(blocks(page, "sh")[:2]).splitlines():
        assert CliRunner().invoke(main, shlex.split(line)[1:]).exit_code == 0, line


def test_the_readme_and_the_example(capsys):
    run_examples("packages/dsh-reviewer/README.md")
    assert capsys.readouterr().out == "About 300,000 km/s. [45, 92]\n"
    history = runpy.run_path(str(ROOT / "examples/reviewer_host_loop.py"))["history"]
    assert [message["content"] for message in history[1:]] == ["About 300,000 km/s, in a vacuum."]
