import runpy
import shlex

from click.testing import CliRunner

from dsh_policy._cli import main
from tests.manual import ROOT, blocks, run_examples
from tests.policy.dialects import ANSWER, REFUSAL, stream, whole
from tests.policy.rig import Model, document


def test_the_policy_page(serve, monkeypatch, capsys):
    streamed = [stream("chat", text) for text in (REFUSAL, ANSWER)]
    documents = [document(whole("chat", text)) for text in (REFUSAL, ANSWER)]
    monkeypatch.setenv("OPENAI_BASE_URL", serve(Model(*streamed * 2, *documents)).url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    names = run_examples("docs/guides/refusals.md")
    assert capsys.readouterr().out == names["text"] == ANSWER
    assert names["wasted_tokens"] == [7]


def test_the_settings_page():
    run_examples("docs/reference/policy-settings.md")


def test_the_detector_page():
    run_examples("docs/guides/add-a-language.md")
    (session,) = blocks("docs/guides/add-a-language.md", "console")
    command, _, output = session.partition("\n")
    assert CliRunner().invoke(main, shlex.split(command)[2:]).output == output


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/policy_retry.py"))
    assert "attempt 2; discarded: ['en/cannot-help']]\nPress Ctrl-C" in capsys.readouterr().out
