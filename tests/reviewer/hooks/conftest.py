import json

import pytest
from click.testing import CliRunner

from dsh_reviewer._cli import main
from tests.hosts.model import ScriptedModel

from .sessions import Claude, Codex, Gemini


@pytest.fixture(params=[Claude, Codex, Gemini])
def session(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture
def model(serve, configure):
    """The review model in the settings. It fails every reply until `scores` says otherwise."""
    model = ScriptedModel((), [40])
    model.url = f"{serve(model).url}/v1"
    chosen = {"reviewProvider": "mine", "reviewModel": "m"}
    model.configure = lambda **more: configure(
        providers={"mine": {"baseUrl": model.url}}, **chosen, **more
    )
    model.configure()
    return model


@pytest.fixture
def hook(monkeypatch):
    """Runs the command, which always owes its agent a JSON object and the status 0."""
    monkeypatch.setattr("dsh_reviewer._hosts.hooks.reading.MAX_LAG_S", 0.05)
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)

    def run(event, *options):
        given = event if isinstance(event, bytes) else json.dumps(event)
        done = CliRunner().invoke(main, ["hook", *options], input=given)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


@pytest.fixture
def blocks(hook):
    """Plays drafts until one stands, and counts those that were sent back."""

    def play(session, *options, before=lambda: None, **fields):
        for count in range(20):
            before()
            output = hook(session.say(f"Draft {count}.") | fields, *options)
            if "decision" not in output:
                return count
            session.block(output["reason"])
        pytest.fail("the hook never let an answer stand")

    return play
