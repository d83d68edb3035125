"""The examples on the judge's own pages, against a stand-in for TypeSafe."""

import json
import shlex
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from dsh_judgment import Client
from dsh_judgment._cli import main
from dsh_judgment.testing import FakeJudge, FakeServer
from tests.manual import blocks, run_examples

from .pictures import png
from .samples import KEY


@pytest.fixture(autouse=True)
def typesafe(respx_mock, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    with FakeServer() as server:

        def forward(request):
            answered = httpx.post(server.url("system-one"), json=json.loads(request.content))
            return httpx.Response(answered.status_code, json=answered.json())

        respx_mock.route(host="127.0.0.1").pass_through()
        respx_mock.post("https://api.typesafe.ai/v1/systemone").mock(side_effect=forward)
        yield


@pytest.mark.parametrize(
    "page",
    [
        "docs/guides/ask.md",
        "docs/guides/candidates.md",
        "docs/guides/connect.md",
        "docs/guides/http.md",
        "docs/guides/spending.md",
        "docs/reference/client.md",
        "docs/reference/errors.md",
    ],
)
def test_python_examples(page):
    assert "Client" in run_examples(page)


def test_the_contracts_example():
    names = run_examples("packages/dsh-judgment-contract/README.md")
    assert names["spam_probability"](FakeJudge({"spam": 0.7}), "Buy now") == 0.7


def test_the_guide_to_images():
    Path("parcel.png").write_bytes(png())
    assert run_examples("docs/guides/images.md")["answer"].probability == 0.5
    command = shlex.split(blocks("docs/guides/images.md", "sh")[0])[1:]
    assert CliRunner().invoke(main, command).exit_code == 0


def test_the_gateways_settings(home):
    (home / "judgment.toml").write_text(blocks("docs/guides/connect.md", "toml")[1])
    assert Client().status().configured


def test_the_settings_file(home):
    (home / "judgment.toml").write_text(blocks("docs/guides/connect.md", "toml")[0])
    assert Client().status().purposes["browser.action"].usable


def test_the_fast_transports_settings(home):
    (home / "judgment.toml").write_text(blocks("docs/guides/http.md", "toml")[0])
    assert Client().status().configured


def test_commands():
    Path("ticket.txt").write_text("I was charged twice.")
    Path("questions.yaml").write_text(blocks("docs/guides/ask.md", "yaml")[0])
    scripts = blocks("docs/guides/ask.md", "sh") + blocks("docs/guides/spending.md", "sh")
    for line in "".join(scripts).splitlines():
        command, _, piped = line.partition(" < ")
        stdin = Path(piped).read_bytes() if piped else None
        result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], input=stdin)
        assert (result.exit_code, bool(result.stdout)) == (0, True), line + result.output
