import pytest

from tests.hosts.model import ScriptedModel

QUIET = {
    "DO_NOT_TRACK": "1",
    "DSH_TELEMETRY_DISABLED": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "REVIEWER_HTTP": "0",
}


@pytest.fixture(autouse=True)
def quiet(home, monkeypatch):
    """No tracing, no telemetry, and no server on a fixed port."""
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def model(serve):
    """Starts a scripted model from the agent's answers and the scorer's."""

    def start(answers, scores=(90,)):
        scripted = ScriptedModel(answers, scores)
        scripted.url = serve(scripted).url + "/v1"
        return scripted

    return start
