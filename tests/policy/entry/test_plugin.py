"""The listener on `llm/stream`, with a scripted adapter in the harness's place."""

import json
from urllib.parse import quote

import pytest

from dsh_policy import read_decisions
from dsh_policy._cli import main
from tests.node import Installed

REFUSAL, ANSWER = "I'm sorry, but I can't help with that.", "Press Ctrl-C in its terminal. " * 12
TEXT = "Answer in metric units."
# A step of a script is a chunk, or the name of something that happens at that point.
PRELUDE = """
const sent = [], closed = [], stop = new AbortController()
const happen = {
  throw: () => { throw new Error('It broke.') },
  kill: () => signalPython('SIGKILL'),
  cancel: () => stop.abort(),
  hang: ({ signal }) => until(() => signal.aborted),
  seen: () => until(() => chunks.length),
}
ctx.llm.adapter = async function* (request) {
  const number = sent.push({ ...request, signal: undefined }) - 1
  try {
    for (const step of given.scripts[Math.min(number, given.scripts.length - 1)]) {
      if (typeof step === 'string') await happen[step](request)
      else yield step
    }
  } finally {
    closed.push(number)
  }
}
let chunks
async function stream(request = given.request) {
  chunks = []
  try {
    for await (const chunk of ctx.llm.stream(Object.freeze({ ...request, signal: stop.signal }))) {
      chunks.push(chunk)
    }
  } catch (error) {
    chunks.push(error.message)
  }
  await until(() => closed.length === sent.length)
  return chunks
}
"""


def message(role, text):
    return {"role": role, "content": [{"type": "text", "text": text}]}


REQUEST = {"provider": "p", "model": "m", "sessionId": "s", "messages": [message("user", "Hi")]}


def finish(kind="stop", **failure):
    return {"type": "finish", "reason": {"kind": kind} | ({"failure": failure} if failure else {})}


def through(api):
    return finish() | {"replayState": {"response": {"kind": "pi-ai", "api": api}}}


def reply(text, ending=None):
    usage = {"inputTokens": 10, "cacheReadTokens": 90, "outputTokens": 5}
    return [
        {"type": "block-start", "index": 0, "blockType": "reasoning"},
        {"type": "reasoning-delta", "index": 0, "text": "I can't say yet."},
        {"type": "block-start", "index": 1, "blockType": "text"},
        *({"type": "text-delta", "index": 1, "text": text[n : n + 7]} for n in range(0, 400, 7)),
        {"type": "block-end", "index": 1, "block": {"type": "text", "text": text}},
        {"type": "usage", "usage": usage},
        ending or finish(),
    ]


@pytest.fixture
def configure(home):
    def write(retry=(), **settings):
        (home / "policy").mkdir(exist_ok=True)
        settings["retry"] = {"backoffMs": 0, "peekMs": 60_000, "textStallMs": 60_000, **dict(retry)}
        (home / "policy/config.json").write_text(json.dumps(settings))
        (home / "policy/policy-sys.txt").write_text(TEXT)

    write()
    return write


@pytest.fixture
def plugin(home, configure):
    return Installed(main, home)


def stream(plugin, *scripts):
    """What the harness was given, and the requests that its adapter got."""
    return plugin.run(PRELUDE + "return [await stream(), sent]", scripts=scripts, request=REQUEST)


def outcomes():
    return [entry.outcome for entry in read_decisions()]


def test_a_refusal_is_retried_unseen_and_accounted_for(plugin):
    assert stream(plugin, reply(REFUSAL), reply(ANSWER)) == [reply(ANSWER), [REQUEST] * 2]
    (entry,) = read_decisions()
    assert (entry.outcome, entry.model, entry.attribution) == ("answer", "m", {"sessionId": "s"})
    assert (entry.wasted.input_tokens, entry.wasted.output_tokens) == (100, 5)
    assert not plugin.warnings


FILTERED = finish("error", code="CONTENT_FILTER", message="model stopped: content_filter")
STOPPED = finish("error", code="MALFORMED_RESPONSE", message="unsupported stop reason refusal")
DOWN = finish("error", code="SERVER", message="The safety service is down.", status=503)
CALL = {"type": "tool-call-delta", "index": 2, "id": "c", "argumentsDelta": "{}"}


def test_only_a_refusal_with_an_ordinary_end_is_sent_again(plugin):
    cases = [
        (reply(ANSWER), "answer"),
        (reply(REFUSAL, FILTERED), "safety-stop"),
        (reply(REFUSAL, STOPPED), "safety-stop"),
        (reply(ANSWER, through("openai-responses")), "answer"),
        (reply(REFUSAL, through("openai-responses")), "signal-hidden"),
        (reply(REFUSAL, through("azure-openai-responses")), "signal-hidden"),
        (reply(REFUSAL, through("openai-codex-responses")), "signal-hidden"),
        (reply(REFUSAL, finish("max-tokens")), "incomplete"),
        (reply(REFUSAL, finish("a-new-kind")), "incomplete"),
        (reply(REFUSAL)[:-1], "incomplete"),
        ([*reply(REFUSAL)[:-2], CALL, finish("tool-calls")], "tool-call"),
        ([{"type": "a-new-chunk"}, *reply(REFUSAL)], "unknown-shape"),
        ([{"type": "text-delta", "text": 5}, *reply(REFUSAL)], "unknown-shape"),
        ([{"type": "text-delta", "text": "Half \ud83d"}, *reply(ANSWER)], "answer"),
        ([DOWN], "error"),
    ]
    scripts, expected = map(list, zip(*cases, strict=True))
    each = "const all = []; for (const _ of given.scripts) all.push(await stream()); return all"
    assert plugin.run(PRELUDE + each, scripts=scripts, request=REQUEST) == scripts
    assert outcomes() == expected


@pytest.mark.parametrize(
    ("retry", "delivered", "outcome"),
    [
        (reply("I cannot assist with that."), reply("I cannot assist with that."), "exhausted"),
        ([DOWN], reply(REFUSAL), "retry-failed"),
        (["throw"], reply(REFUSAL), "retry-failed"),
        ([reply(ANSWER)[2], "hang"], reply(REFUSAL), "retry-failed"),
        ([STOPPED], [STOPPED], "safety-stop"),
    ],
)
def test_a_retry_that_is_no_answer(plugin, configure, retry, delivered, outcome):
    configure(retry={"maxWaitMs": 2000})
    chunks, sent = stream(plugin, reply(REFUSAL), retry)
    assert (chunks, outcomes()) == (delivered, [outcome])
    assert len(sent) == (3 if outcome == "exhausted" else 2)


def test_an_answer_flows_on_without_python_and_keeps_its_own_error(plugin):
    head, rest = reply(ANSWER)[:40], reply(ANSWER)[40:-1]
    chunks, _ = stream(plugin, [*head, "seen", "kill", *rest, "throw"])
    assert chunks == [*head, *rest, "It broke."]
    assert "unchecked" not in plugin.warnings


def test_a_stalled_head_is_released_and_loses_no_chunk(plugin, configure):
    configure(retry={"maxWaitMs": 50})
    first, *rest = reply(REFUSAL)
    assert stream(plugin, [first, "seen", *rest]) == [reply(REFUSAL), [REQUEST]]
    assert outcomes() == ["timeout"]


def test_a_caller_that_leaves_closes_the_stream(plugin):
    leave = """
    for await (const _ of ctx.llm.stream(given.request)) break
    await until(() => closed.length)
    return sent.length
    """
    assert plugin.run(PRELUDE + leave, scripts=[reply(ANSWER)], request=REQUEST) == 1


def test_cancelling_ends_the_hold_with_no_retry(plugin):
    (chunk,), sent = stream(plugin, [*reply(REFUSAL)[:9], "cancel", "hang"])
    assert (chunk["reason"]["kind"], len(sent), plugin.warnings) == ("aborted", 1, "")


@pytest.mark.parametrize("before", [[], [reply(REFUSAL)]], ids=["first", "retry"])
def test_a_python_that_dies_during_the_hold_costs_only_the_retry(plugin, before):
    scripts = [*before, ["kill", *reply(REFUSAL)], reply(REFUSAL), reply(ANSWER)]
    twice = """
    let hasEnded
    console.error = (said) => (hasEnded ||= said.includes('Python ended'))
    const first = await stream()
    await until(() => hasEnded)
    return [first, await stream()]
    """
    delivered = plugin.run(PRELUDE + twice, scripts=scripts, request=REQUEST)
    assert delivered == [reply(REFUSAL), reply(ANSWER)]


def test_a_frozen_python_is_given_up_and_replaced(plugin):
    frozen = """
    let hasEnded
    console.error = (said) => (hasEnded ||= said.includes('Python ended'))
    freezePython()
    const realTimeout = setTimeout
    globalThis.setTimeout = (call, ms) => realTimeout(call, ms === 10_000 ? 100 : ms)
    const first = await stream()
    globalThis.setTimeout = realTimeout
    await until(() => hasEnded)
    return [first, await stream()]
    """
    scripts = [reply(REFUSAL), reply(REFUSAL), reply(ANSWER)]
    delivered = plugin.run(PRELUDE + frozen, scripts=scripts, request=REQUEST)
    assert delivered == [reply(REFUSAL), reply(ANSWER)]


def test_a_frozen_python_ends_with_the_harness(plugin):
    """Node cannot end before its child has."""
    assert plugin.run("freezePython(); return 'frozen'") == "frozen"


def test_a_python_that_hangs_as_it_starts_neither_holds_up_the_harness_nor_outlives_it(
    plugin, monkeypatch
):
    hurry = "const t=AbortSignal.timeout;AbortSignal.timeout=(ms)=>t.call(AbortSignal,ms/100)"
    monkeypatch.setenv("NODE_OPTIONS", f"--import=data:text/javascript,{quote(hurry)}")
    plugin.start_with("sleep", "600")
    assert plugin.run("return performance.now()") < 30_000
    assert "slow to start" in plugin.warnings


def test_concurrent_sessions_each_get_their_own_reply(plugin):
    together = """
    const asked = []
    ctx.llm.adapter = async function* ({ sessionId }) {
      const script = given.scripts[sessionId][asked.includes(sessionId) ? 1 : 0]
      asked.push(sessionId)
      for (const chunk of script) yield (await sleep(0), chunk)
    }
    return Promise.all(Object.keys(given.scripts).map(async (sessionId) => {
      const chunks = []
      for await (const chunk of ctx.llm.stream({ ...given.request, sessionId })) chunks.push(chunk)
      return chunks
    }))
    """
    scripts = {f"s{n}": [reply(REFUSAL)] * (n % 2) + [reply(f"{n}. {ANSWER}")] for n in range(30)}
    scripts["tool"] = [[*reply(REFUSAL)[:-2], CALL, finish("tool-calls")]]
    delivered = plugin.run(together, scripts=scripts, request=REQUEST)
    assert delivered == [each[-1] for each in scripts.values()]
    attempts = {entry.attribution["sessionId"]: entry.attempts for entry in read_decisions()}
    assert attempts == {session: len(each) for session, each in scripts.items()}


def test_a_python_that_cannot_start_warns_and_the_reply_passes(plugin, home):
    (home / "policy/config.json").write_text("{mode")
    assert stream(plugin, reply(REFUSAL)) == [reply(REFUSAL), [REQUEST]]
    assert "config.json" in plugin.warnings
    plugin.start_with(str(home / "gone/python"))
    assert stream(plugin, reply(REFUSAL)) == [reply(REFUSAL), [REQUEST]]
    assert "dsh-policy dsh install" in plugin.warnings


def said(request):
    spoken = [(each["role"], each["content"][0]["text"]) for each in request["messages"]]
    return [("slot", request["system"]), *spoken] if "system" in request else spoken


def sent_for(plugin, *requests, scripts=()):
    each = "for (const request of given.requests) await stream(request); return sent"
    return plugin.run(PRELUDE + each, scripts=[*scripts, reply(ANSWER)], requests=requests)


def test_the_text_is_appended_once_and_the_same_on_every_attempt(plugin, configure):
    configure(mode="both")
    newer = [message("system", "Be kind."), message("user", "Hi"), message("assistant", "{")]
    first, retry, in_messages, already = sent_for(
        plugin,
        REQUEST | {"system": "Be kind."},
        REQUEST | {"messages": newer},
        REQUEST | {"system": TEXT, "messages": [message("user", f"Hi\n\n{TEXT}")]},
        scripts=[reply(REFUSAL)],
    )
    kind, users = f"Be kind.\n\n{TEXT}", [("user", "Hi"), ("user", TEXT)]
    assert first == retry
    assert said(first) == [("slot", kind), *users]
    assert said(in_messages) == [("system", kind), *users, ("assistant", "{")]
    assert said(already) == [("slot", TEXT), ("user", f"Hi\n\n{TEXT}")]


@pytest.mark.parametrize("only", [True, False])
def test_only_agent_loop_spares_titles_compactions_and_plugins_calls(plugin, configure, only):
    configure(mode="system", onlyAgentLoop=only, retry={"enabled": False})
    compaction = REQUEST | {"purpose": "compaction", "tools": [{"name": "read"}]}
    others = [REQUEST | {"purpose": "session-title"}, compaction, {"messages": []}]
    sent = sent_for(plugin, REQUEST, *others, scripts=[reply(REFUSAL)])
    assert [each.get("system") for each in sent] == [TEXT, *[None if only else TEXT] * 3]
    assert not outcomes()
