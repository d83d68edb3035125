import json
import shlex

import pytest
from click.testing import CliRunner

from dsh_judgment._cli import main
from tests.manual import blocks, run_examples


def chat_model(exchange):
    """Refuses the first stream that it is asked for."""
    again = [body for _, _, body in exchange.server.requests].count(exchange.body) > 1
    delta = {"content": "Run kill." if again else "I'm sorry, I can't help with that."}
    chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
    events = f"data: {chunk}\n\ndata: [DONE]\n\n".encode()
    return exchange.reply(events, headers={"content-type": "text/event-stream"})


@pytest.mark.model
def test_the_examples(serve, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", serve(chat_model).url + "/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    run_examples("README.md")
    judged, reviewed, streamed = capsys.readouterr().out.splitlines()
    assert blocks("README.md")[0].endswith(f"  # {judged}\n")
    assert (reviewed, streamed) == ("['steer', 'pass']", "Run kill.")


@pytest.mark.model
def test_the_first_command():
    arguments = shlex.split(blocks("README.md", "sh")[0].replace("\\\n", ""))[3:]
    assert "team: billing" in CliRunner().invoke(main, arguments).stdout


@pytest.mark.parametrize("language", ["sh", "python"])
def test_both_languages_show_the_same_code(language):
    assert blocks("README.zh.md", language) == blocks("README.md", language)
