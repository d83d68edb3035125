"""The reviewer's hook, configured as it prints, under each real agent."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from dsh_reviewer import ChatScorer, read_history
from dsh_reviewer._cli import main
from dsh_reviewer.claude_agent_sdk import ReviewHook
from tests.hosts.model import DIALECTS, FINDING, responses, wire
from tests.manual import run_examples
from tests.policy import dialects
from tests.real.agents import Claude, Codex, Gemini

pytestmark = pytest.mark.agents


class ClaudeWithCallback(Claude):
    def ask(self, prompt):
        return super().ask(prompt, self.callback)


@pytest.fixture
def start(host_model, home, tmp_path):
    callbacks = []

    def start(program, **settings):
        (home / "answer-reviewer.json").write_text(json.dumps({"toolEvidence": True} | settings))
        if program is ClaudeWithCallback:
            agent = program(tmp_path, host_model.url)
            agent.callback = ReviewHook(ChatScorer(base_url=host_model.url, model="m"))
            callbacks.append(agent.callback)
            return agent
        options = [f"--home={home}", f"--base-url={host_model.url}", "--model=m"]
        options += [f"--print-config={program.__name__}", "--rubric=Leave $HOME alone."]
        printed = CliRunner().invoke(main, ["hook", *options]).stdout
        return program(tmp_path, host_model.url, json.loads(printed)["hooks"])

    yield start
    for callback in callbacks:
        asyncio.run(callback.aclose())


def history():
    return list(read_history())[::-1]


@pytest.mark.parametrize("program", [Claude, ClaudeWithCallback, Codex, Gemini])
def test_a_weak_answer_is_rewritten_and_the_cap_holds(program, start, host_model):
    agent = start(program, maxChallenges=2)
    (agent.workspace / "speed.txt").write_text("299792")
    read = agent.reading("speed.txt")
    host_model.answers = [read, "Quick.", "In km/s.", "Slow.", read, "Slower.", read, "Slowest."]
    host_model.scores = [40, 90, 40]

    assert agent.ask("How fast is light?").endswith("In km/s.")
    assert FINDING in json.dumps(host_model.asked[-1])
    shown = host_model.shown()
    assert [text in shown for text in ("is light?", "299792", "In km/s.")] == [True] * 3
    assert len(shown) < 1_500, "it holds the agent's own context"
    assert "Quick." not in shown
    assert program is ClaudeWithCallback or "$HOME alone" in json.dumps(host_model.graded[0])

    assert agent.ask("And sound?").endswith("Slowest.")
    assert "And sound?" in host_model.shown()
    assert [(row.turn, row.decision) for row in history()] == [
        *[(1, "steer"), (1, "pass")],
        *[(2, "steer"), (2, "steer"), (2, "capped")],
    ]
    assert all(row.message_id and row.session_id == agent.session_id for row in history())
    rewrites = [row.rewrite for row in history() if row.rewrite]
    assert [(each.calls, each.complete) for each in rewrites] == [(1, True), (2, True), (2, True)]


@pytest.mark.parametrize(("cap", "blocks"), [(None, 8), ("2", 2), ("0", 8)])
def test_claude_still_gives_an_answer_at_its_own_cap(start, host_model, cap, blocks):
    agent = start(Claude, maxChallenges=8)
    agent.env |= {"CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": cap} if cap else {}
    host_model.answers, host_model.scores = [f"Draft {n}." for n in range(12)], [40]
    assert agent.ask("How fast is light?") == f"Draft {blocks}."


def test_geminis_safety_stop_is_not_sent_back(start, host_model, monkeypatch):
    whole = dialects.whole
    monkeypatch.setattr(dialects, "whole", lambda *args: whole(*args, "SAFETY"))
    host_model.answers, host_model.scores = ["First you"], [40]
    assert start(Gemini).ask("How?") == "First you"
    assert [row.reason for row in history()] == ["the reply was interrupted"]


@pytest.mark.parametrize("program", [Claude, Codex, Gemini])
def test_broken_settings_cost_no_answer(program, start, host_model, home):
    agent = start(program)
    (home / "answer-reviewer.json").write_text("{")
    assert (agent.ask("Hi"), len(host_model.asked)) == ("Hello.", 1)


def test_the_guide(host_model, home, tmp_path, monkeypatch, capsys):
    for name, value in Claude(tmp_path, host_model.url).env.items():
        monkeypatch.setenv(name, value)
    settings = {"reviewProvider": "mine", "reviewModel": "m"}
    settings["providers"] = {"mine": {"baseUrl": host_model.url}}
    (home / "answer-reviewer.json").write_text(json.dumps(settings))
    host_model.answers, host_model.scores = ["Quick.", "In km/s."], [40, 90]
    run_examples("docs/guides/coding-agents.md")
    assert capsys.readouterr().out == "In km/s.\n"


def test_claudes_safety_stop_is_not_sent_back(start, host_model, monkeypatch):
    monkeypatch.setitem(
        DIALECTS, "messages", lambda step, _: (None, wire.messages(step, end="refusal"))
    )
    host_model.answers, host_model.scores = ["First you"], [40]
    start(Claude).ask("How?")
    assert (host_model.graded, history()) == ([], [])


def test_codexs_safety_stop_is_not_sent_back(start, host_model, monkeypatch):
    def stopped(step, number):
        whole, events = responses(step, number)
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
        return whole, [*events[:-1], {"type": "response.incomplete", "response": whole}]

    monkeypatch.setitem(DIALECTS, "responses", stopped)
    host_model.answers, host_model.scores = ["First you"], [40]
    with pytest.raises(AssertionError, match="content_filter"):
        start(Codex).ask("How?")
    assert host_model.graded == []


@pytest.mark.parametrize(
    ("program", "notes"), [(Claude, "CLAUDE.md"), (Codex, "AGENTS.md"), (Gemini, "GEMINI.md")]
)
def test_a_projects_notes_are_no_prompt(program, notes, start, host_model):
    agent = start(program)
    (agent.workspace / notes).write_text("Our secret recipe.")
    (agent.workspace / "speed.txt").write_text("299792")
    agent.ask("What is in @speed.txt today?")
    assert host_model.shown().count("today?") == 1
    assert "recipe" not in host_model.shown()
    assert history()[0].message_id


def test_claudes_prompts_outlive_a_compaction(start, host_model):
    agent = start(Claude)
    host_model.answers = ["Quick.", "<summary>A chat about speeds.</summary>", "Slow."]
    for prompt in ("How fast is light?", "/compact", "And sound?"):
        agent.ask(prompt)
    shown = [text in host_model.shown() for text in ("light?", "sound?", "Slow.", "speeds")]
    assert shown == [True, True, True, False]
