import tomllib

from dsh_judgment import Client, testing
from tests.judgment.backends.test_host_model import completion
from tests.manual import ROOT, blocks, run_examples


def test_the_testing_page(monkeypatch):
    monkeypatch.setenv("RECORD", "")
    run_examples("docs/guides/testing.md")


def test_the_page_on_writing_a_judge():
    run_examples("docs/guides/write-a-judge.md")["test_my_judge"]()


def test_the_pages_name_everything_public():
    pages = ("guides/testing.md", "guides/write-a-judge.md", "reference/testing.md")
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    assert [name for name in testing.__all__ if name not in text] == []


def test_the_host_model_page(serve, monkeypatch):
    server = serve(lambda exchange: exchange.reply(completion('{"q1": 0.9}')))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert run_examples("docs/guides/chat-model.md")["answer"].probability == 0.9
    (settings,) = blocks("docs/guides/chat-model.md", "toml")
    assert Client(tomllib.loads(settings)).status().connections["chat"].protocol == "host-model"
