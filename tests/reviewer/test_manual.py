"""The manual's examples, run as they are printed."""

import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer._cli import main
from tests.manual import ROOT, blocks, run_examples
from tests.reviewer.scorers.test_judge_scorer import Judge

from .scripted import chat_reply, verdict


@pytest.fixture
def base_url(serve):
    def handler(exchange):
        score = 90 if "km/s" in exchange.json["messages"][-1]["content"] else 40
        exchange.reply(chat_reply(verdict(score)))

    return f"{serve(handler).url}/v1"


def test_the_reviewer_guides(base_url, configure, monkeypatch, caplog):
    monkeypatch.setenv("MY_API_KEY", "key")
    monkeypatch.setenv("MY_BASE_URL", base_url)
    monkeypatch.setattr("dsh_judgment.Client", Judge)
    names = run_examples("docs/guides/review.md")
    names["reviewer"].close()
    configure(reviewProvider="mine", reviewModel="m", providers={"mine": {"baseUrl": base_url}})
    names |= run_examples("docs/guides/own-loop.md")
    run_examples("docs/guides/scorers.md")
    names["reviewer"].close()
    assert (names["outcome"].gain, names["review"].decision, caplog.text) == (50, "pass", "")


def test_the_guide_to_checks(capsys):
    run_examples("docs/guides/checks.md")
    assert capsys.readouterr().out == """{"speed": 299792} ['is_json', None]\n"""


def test_the_background_guide(base_url, monkeypatch, capsys):
    monkeypatch.setenv("MY_BASE_URL", base_url)
    run_examples("docs/guides/review-in-background.md")
    assert capsys.readouterr().out == "Fast. queued\n40 0\nAbout 300,000 km/s."


def test_the_settings_and_api_pages(settings_file):
    settings_file.write_text(blocks("docs/reference/reviewer-settings.md", "json")[0])
    assert (
        run_examples("docs/reference/reviewer-settings.md")["reviewer"].settings.review_model
        == "my-model"
    )
    assert run_examples("docs/guides/reviewer-page.md")["app"].routes


@pytest.mark.parametrize(
    ("page", "file"),
    [("docs/guides/review-in-ci.md", "replies.jsonl"), ("docs/guides/scorers.md", "pairs.jsonl")],
)
def test_the_commands(page, file, base_url, configure):
    configure(reviewProvider="mine", reviewModel="m", providers={"mine": {"baseUrl": base_url}})
    (rows,), (script,) = blocks(page, "jsonl"), blocks(page, "sh")
    Path(file).write_text(rows)
    for line in script.splitlines():
        assert CliRunner().invoke(main, shlex.split(line)[1:]).exit_code == 0, line


def test_the_readme_and_the_example(capsys):
    run_examples("packages/dsh-reviewer/README.md")
    assert capsys.readouterr().out == "About 300,000 km/s. [45, 92]\n"
    history = runpy.run_path(str(ROOT / "examples/reviewer_host_loop.py"))["history"]
    assert [message["content"] for message in history[1:]] == ["About 300,000 km/s, in a vacuum."]
