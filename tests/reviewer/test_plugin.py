"""The reviewer's plugin in Node: its host half, and where its browser half puts itself."""

import sys

import pytest

from dsh_reviewer._cli import main
from tests.manual import ROOT
from tests.node import Installed
from tests.reviewer.scripted import verdict

TURN = """
const say = (role, text) => ({ id: text, role, content: [{ type: 'text', text }] })
const events = [
  { type: 'turn/start', data: {} },
  { type: 'user/message', data: { ...say('user', 'How fast?'), source: { kind: 'user' } } },
]
const requestHeader = () => ({ config: { provider: 'own', model: 'big' } })
const agent = {
  session: { header: { id: 's' }, events, requestHeader },
  steer: (data) => events.push({ type: 'user/message', data }),
}
ctx.llm.adapter = async function* () {
  yield { type: 'text-delta', text: given.verdicts.shift() }
  yield { type: 'finish', reason: { kind: 'stop' } }
}
async function isSentBack(text) {
  const message = say('assistant', text)
  const length = events.push({ type: 'assistant/message', data: { message } })
  await ctx.emit('agent/turn-stopping', { agent, turn: 1, signal: new AbortController().signal })
  return events.length > length
}
"""
BOTH = "return [await isSentBack('Weak.'), await isSentBack('Good.')"
VERDICTS = [verdict(40, "No units."), verdict(75, "Fine.")]


@pytest.fixture
def plugin(home, monkeypatch):
    monkeypatch.setenv("REVIEWER_HTTP", "0")
    return Installed(main, home)


def test_a_weak_answer_is_sent_back_and_the_badges_route_has_its_rewrite(plugin):
    found = ", await (await ctx.visit('/reviews?messageId=Good.')).json()]"
    *sent_back, reply = plugin.run(TURN + BOTH + found, verdicts=VERDICTS, row={"threshold": 70})
    assert sent_back == [True, False]
    assert [(each["score"], each["attempt"]) for each in reply["entries"]] == [(75, 2)]


def test_a_python_that_dies_in_a_review_lets_the_turn_end(plugin):
    dying = "ctx.llm.adapter = async function* () { signalPython('SIGKILL'); await sleep(1000) }\n"
    assert plugin.run(TURN + dying + "return isSentBack('Weak.')") is False
    assert "turn 1 ends unreviewed" in plugin.warnings


def test_a_patch_that_the_first_release_printed_still_reviews(plugin):
    plugin.entry = ROOT / "packages/dsh-reviewer/src/dsh_reviewer/dsh/shim.mjs"
    start = "from dsh_reviewer._cli import main; main()"
    row = {"command": [sys.executable, "-P", "-c", start, "dsh", "serve"]}
    verdicts = [VERDICTS[0], verdict(90, "Fine.")]
    assert plugin.run(TURN + BOTH + "]", verdicts=verdicts, row=row) == [True, False]


def test_no_sidebar_is_required_and_one_that_throws_costs_only_its_own_tab(plugin):
    placed = plugin.run(
        """
        let half
        const window = { __ModuleLoader__: { load: ({ factory }) => (half = factory(() => ({}))) } }
        new Function('window', given.client)(window)
        function placedWith(register) {
          const placed = []
          const page = {
            effect: (start) => start(),
            inject: (names, work) => names.every((name) => page[name]) && work(page),
            locale: { register() {}, bind: () => (key) => key },
            slots: { inject: (_, work) => work(), register: ({ name }) => placed.push(name) },
            sidebarRightTabs: register && { register },
            betterSidebar: register && { registerTab: () => (register(), placed.push('better')) },
          }
          half.apply(page)
          return placed
        }
        return [half.inject, ...[undefined, () => {}, () => { throw 'no' }].map(placedWith)]
        """,
        client=(plugin.package / "client.js").read_text(encoding="utf-8"),
    )
    always = ["conversation.chat.assistant-actions", "conversation.view"]
    assert placed == [None, always, [*always, "sidebar.right.pane.tab", "better"], always]
