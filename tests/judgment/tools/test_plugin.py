"""`ctx.judgment`, as another plugin of the harness calls it."""

import json
import re
from typing import get_args

import pytest

import dsh_judgment_contract as contract
from dsh_judgment import Client, read_ledger
from dsh_judgment._cli import main
from dsh_judgment.testing import Abstains, Breaks, Fails, FakeServer
from tests.node import Installed

URGENT = {"urgent": {"kind": "noul", "prompt": "Is it urgent?"}}
TEAM = {"team": {"kind": "choice", "prompt": "Who?", "options": {"billing": None, "it": "Tech"}}}
MOOD = {"mood": {"kind": "score", "prompt": "How upset?", "levels": ["calm", "cross"]}}
PRELUDE = f"""
const {{ judgment }} = ctx, urgent = {json.dumps(URGENT)}
const caught = (error) => ({{ ...error, message: error.message, isError: error instanceof Error }})
const failing = async (work) => {{ try {{ await work() }} catch (e) {{ return caught(e) }} }}
"""


@pytest.fixture
def plugin(home):
    return Installed(main, home)


def settings_for(server, *lines):
    connection = ["[connections.main]", 'protocol = "system-one"', 'model = "fake"']
    return "\n".join([*connection, f'baseUrl = "{server.url()}"', *lines])


@pytest.fixture
def judge(home):
    """Starts a scripted server, and saves it as the one connection."""
    servers = []

    def start(*steps, more=()):
        servers.append(server := FakeServer(*steps))
        (home / "judgment.toml").write_text(settings_for(server, *more))
        return server

    yield start
    for server in servers:
        server.close()


def test_an_ask_is_answered_in_the_originals_shapes_and_recorded(plugin, judge):
    questions = URGENT | TEAM | MOOD | {"other": {"kind": "noul", "prompt": "Other?"}}
    answers = {"urgent": 0.9, "team": {"billing": 0.75, "it": 0.25}, "mood": [0.25, 0.75]}
    server = judge(answers | {"other": 0.5}, more=["[purposes.triage]", 'connection = "main"'])
    state = {"text": "退款\u2028\n😀", "fault": 1, "missing": None}
    before, result, fingerprint, after, health = plugin.run(
        """
        const { judgment } = ctx, { state, questions } = given, target = { purpose: 'triage' }
        const options = { ...target, attribution: { sessionId: 's1', runId: undefined } }
        const before = judgment.status()
        const result = await judgment.ask({ ...state, absent: undefined }, questions, options)
        const fingerprint = judgment.fingerprint(state, questions, target)
        return [before, result, fingerprint, judgment.status(), await judgment.health()]
        """,
        state=state,
        questions=questions,
    )
    assert server.asks[0].state == state
    assert result["answers"]["urgent"] == {"kind": "noul", "probability": 0.9}
    assert result["answers"]["team"]["optionId"] == "billing"
    assert result["answers"]["mood"]["probabilities"] == {"0": 0.25, "1": 0.75}
    assert "estimatedCostUsd" not in result["usage"]
    assert result["fingerprint"] == fingerprint == Client().fingerprint(state, questions)
    assert (before["apiVersion"], before["configured"], "failure" in before) == (1, True, False)
    assert before["purposes"] == [{"purpose": "triage", "connection": "main", "usable": True}]
    assert (before["remoteVerified"], after["remoteVerified"]) == (False, True)
    assert (health["ok"], health["connection"], health["protocol"]) == (True, "main", "system-one")
    asked, probed = read_ledger()
    assert (asked.purpose, asked.attribution) == ("triage", {"sessionId": "s1"})
    assert probed.kind == "health"
    assert not plugin.warnings


def test_errors_carry_their_numbers_and_the_quota_holds(plugin, judge):
    server = judge(
        {"team": {"billing": 0.5, "it": 0.25}},
        Fails("rate-limited", retry_after_ms=2000),
        more=["quota = {callsPerHour = 2}"],
    )
    rejected, limited, spent, health = plugin.run(
        PRELUDE
        + """
        const ask = () => failing(() => judgment.ask('A ticket', given.team))
        return [await ask(), await ask(), await ask(), await judgment.health()]
        """,
        team=TEAM,
    )
    assert (rejected["name"], rejected["isError"]) == ("JudgmentError", True)
    numbers = {"rule": "distribution-normalized", "optionCount": 2, "sum": 0.75, "tolerance": 0.02}
    assert rejected["validation"].items() >= numbers.items()
    assert rejected["usage"]["latencyMs"] > 0
    assert (limited["retryable"], limited["retryAfterMs"]) == (True, 2000)
    assert spent["code"] == health["failure"]["code"] == "quota-exceeded"
    assert len(server.asks) == 2


def test_what_json_would_change_is_refused_and_never_sent(plugin, judge):
    server = judge()
    states, others = plugin.run(
        PRELUDE
        + r"""
        const loop = {}; loop.self = loop
        let deep = []; for (let n = 0; n < 2000; n++) deep = [deep]
        const values = [NaN, Infinity, new Map([[1, 2]]), new Set([1]), 1n, () => {}, [undefined],
          Buffer.from('x'), new Error('x'), Promise.resolve(), Symbol(), loop, deep, '\ud83d']
        const states = [undefined, null, 5, ...values.map((value) => ({ value }))]
        const options = [{ purpos: 'x' }, { purpose: 5 }, { budget: { maxMs: -1 } }, 'triage',
          { attribution: { turn: 1 } }, { signal: 'stop' }, { purpose: 'a', connection: 'b' }]
        return [
          await Promise.all(states.map((state) => failing(() => judgment.ask(state, urgent)))),
          await Promise.all([
            ...options.map((each) => failing(() => judgment.ask('Hi', urgent, each))),
            failing(() => judgment.ask('Hi')),
            failing(() => judgment.fingerprint('Hi', { one: { kind: 'choice', prompt: '?' } })),
          ]),
        ]
        """
    )
    assert {error["validation"]["rule"] for error in states} == {"state-serializable"}
    assert {error["code"] for error in states + others} == {"invalid-request"}
    assert "did you mean 'purpose'" in others[0]["message"]
    assert not server.asks


def test_a_signal_cancels_and_a_budget_shortens_the_wait(plugin, judge):
    judge(Breaks("hang"))
    codes = plugin.run(
        PRELUDE
        + """
        const ask = (options) => failing(() => judgment.ask('Hi', urgent, options))
        const stop = new AbortController()
        const pending = ask({ signal: stop.signal })
        const late = await ask({ budget: { maxMs: 300, maxUsd: 1 } })
        stop.abort()
        return [late, await pending, await ask({ signal: stop.signal })].map(({ code }) => code)
        """
    )
    assert codes == ["timeout", "cancelled", "cancelled"]
    assert sorted(entry.outcome for entry in read_ledger()) == ["cancelled", "error"]


def test_missing_broken_and_mended_settings_each_apply_to_the_next_call(plugin, home):
    (home / "judgment.toml").write_text("[connections")
    with FakeServer({"urgent": Abstains()}) as server:
        keyless = settings_for(server, 'credentialRef = "ABSENT_KEY"')
        broken, no_key, mended = plugin.run(
            """
            const { writeFileSync } = await import('node:fs')
            const after = (text) => (writeFileSync(given.path, text), ctx.judgment.status())
            return [ctx.judgment.status(), ...given.texts.map(after)]
            """,
            path=str(home / "judgment.toml"),
            texts=[keyless, settings_for(server)],
            row={"connections": []},
        )
    assert [each["configured"] for each in (broken, no_key, mended)] == [False, False, True]
    assert "judgment.toml" in broken["failure"]["message"]
    assert "set ABSENT_KEY" in no_key["failure"]["message"]
    assert "connections go unread" in plugin.warnings


def test_a_python_that_dies_fails_one_ask_and_is_started_again(plugin, judge):
    judge(lambda ask: Breaks("hang") if ask.state == "Slow" else {"urgent": 0.9})
    lost, result = plugin.run(
        PRELUDE
        + """
        const pending = failing(() => judgment.ask('Slow', urgent))
        await judgment.ask('Hi', urgent)
        signalPython('SIGKILL')
        const lost = await pending
        await until(() => judgment.status().configured)
        return [lost, await judgment.ask('Hi', urgent)]
        """
    )
    assert (lost["code"], lost["retryable"]) == ("unavailable", True)
    assert result["answers"]["urgent"]["probability"] == 0.9
    assert "Python ended (SIGKILL)" in plugin.warnings


def test_a_missing_python_is_a_failure_of_each_call_and_not_of_the_host(plugin, home):
    plugin.start_with(str(home / "gone/python"))
    status, health, error, page = plugin.run(
        PRELUDE
        + """
        const error = await failing(() => judgment.ask('Hi', urgent))
        return [judgment.status(), await judgment.health(), error, (await ctx.visit('/')).status]
        """
    )
    assert (status["configured"], health["ok"], page) == (False, False, 503)
    assert status["failure"]["code"] == health["failure"]["code"] == error["code"] == "unavailable"
    assert "dsh-judgment dsh install" in plugin.warnings


def test_the_console_needs_its_token_on_the_harnesss_origin_too(plugin):
    statuses = plugin.run(
        """
        let token
        console.error = (said) => (token = said.split(' ').pop())
        const status = async (path, headers) => (await ctx.visit(path, { headers })).status
        const open = [await status('/'), await status('/api/settings'), await status('/api/ledger')]
        await until(() => token)
        const authorization = `Bearer ${token}`, origin = 'http://site.example'
        const settings = (more) => status('/api/settings', { authorization, ...more })
        return [...open, await settings(), await settings({ origin })]
        """
    )
    assert statuses == [200, 401, 401, 200, 403]


def test_the_javascript_and_its_types_agree_with_the_contract(plugin):
    types = (plugin.package / "contract.d.ts").read_text()

    def words(name):
        return set(re.findall("'(.+?)'", re.search(rf"(?s)type {name} =.*?\n\n", types)[0]))

    assert words("JudgmentErrorCode") == {*get_args(contract.ErrorCode), "cancelled"}
    assert words("ValidationRule") == set(get_args(contract.Rule))
    assert words("JudgmentPhase") == set(get_args(contract.Phase))
    assert set(re.findall(r"(?m)^export (\w+)", types)) == {"type", "interface"}
    assert plugin.run("return [ctx.judgment.apiVersion, ctx.judgment.limits]") == [
        contract.API_VERSION,
        {
            "choiceOptions": {
                "min": contract.MIN_CHOICE_OPTIONS,
                "max": contract.MAX_CHOICE_OPTIONS,
            },
            "scoreLevels": {"min": contract.MIN_SCORE_LEVELS, "max": contract.MAX_SCORE_LEVELS},
        },
    ]


def test_a_frozen_python_blocks_the_harness_once_and_is_replaced(home):
    frozen = """
    freezePython()
    const { message } = ctx.judgment.status().failure
    await until(() => ctx.judgment.status().failure.code !== 'unavailable')
    return message
    """
    assert Installed(main, home).run(frozen) == "Python has stopped answering"
