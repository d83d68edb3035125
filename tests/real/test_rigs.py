"""Each rig reaches its real program, with none of the product in between."""

import json
import shlex
import sys

import httpx
import pytest

from tests.hosts.model import DOWN
from tests.real.agents import Claude, Codex, Gemini
from tests.real.page import Conversation

HOOK = """
import json, sys
again = json.load(sys.stdin)["stop_hook_active"]
print(json.dumps({} if again else {"decision": "block", "reason": "Give the units."}))
"""
HOST_HALF = """
export const apply = (ctx, { mark }) => void ctx.inject(['webServer'], ({ webServer }) => {
  webServer.register({ kind: 'exact', path: '/mark', handler: (_, reply) => reply.end(mark) })
})
"""
BROWSER_HALF = """
window.__ModuleLoader__.load({ id: 'mark', factory: () => ({ inject: ['slots'], async apply(ctx) {
  const mark = await (await fetch('/mark')).text()
  const name = 'conversation.chat.assistant-actions'
  ctx.slots.inject(name, () => ctx.slots.register({ name, id: 'mark' }, () => mark))
} }) })
"""


@pytest.fixture
def plugin(tmp_path):
    exports = {".": "./host.js", "./client": "./client.js", "./package.json": "./package.json"}
    manifest = {"name": "mark", "type": "module", "exports": exports}
    manifest["dsh"] = {"client": {"platform": "web"}}
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    (tmp_path / "host.js").write_text(HOST_HALF)
    (tmp_path / "client.js").write_text(BROWSER_HALF)
    return tmp_path


@pytest.mark.agents
@pytest.mark.parametrize("program", [Claude, Codex, Gemini])
def test_a_hook_sends_an_answer_back_and_the_session_goes_on(program, host_model, tmp_path):
    agent = program(tmp_path, host_model.url, shlex.join([sys.executable, "-c", HOOK]))
    (agent.workspace / "speed.txt").write_text("299792")
    host_model.answers = [agent.reading("speed.txt"), "Quick.", "In km/s.", "Slower.", "In m/s."]

    assert agent.ask("How fast is light?").endswith("In km/s.")
    assert agent.ask("And sound?").endswith("In m/s.")
    for text in ("299792", "Give the units.", "In km/s."):
        assert text in json.dumps(host_model.asked[-1])


@pytest.mark.agents
def test_claude_takes_a_callback(host_model, tmp_path):
    async def callback(stop, *_):
        weak = stop["last_assistant_message"] == "Quick."
        return {"decision": "block", "reason": "Give the units."} if weak else {}

    host_model.answers = ["Quick.", "In km/s."]
    assert Claude(tmp_path, host_model.url).ask("How fast is light?", callback) == "In km/s."


@pytest.mark.harness
def test_the_python_runtime_answers_and_loads_a_plugin(dsh, plugin):
    harness = dsh("python")
    harness.add_plugin(plugin, mark="Seen")
    with harness.sdk() as client:
        assert client.run("Hi").final_response == "Hello."
    with harness.web() as web:
        assert httpx.get(f"{web.origin}/mark").text == "Seen"


@pytest.mark.dsh_web
def test_the_page_shows_both_halves_of_a_plugin(dsh, host_model, plugin, visit):
    from playwright.sync_api import expect

    host_model.answers = ["First.", DOWN, "Third."]
    harness = dsh("npm")
    harness.add_plugin(plugin, mark="Seen")
    with harness.web() as web:
        conversation = Conversation(visit(web.link))
        expect(conversation.send("One")).to_contain_text("Seen")
        expect(conversation.send("Two")).not_to_contain_text("Seen")
        conversation.open_tab("Trajectory")
        conversation.open_tab("Chat")
        expect(conversation.send("Three")).to_contain_text("Seen")
        expect(conversation.answers).to_have_text(["First.", "Third."])
        conversation.open_settings("Models")
