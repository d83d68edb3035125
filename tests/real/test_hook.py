"""The reviewer's hook, configured as it prints, under each real agent."""

import asyncio
import json
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer import ChatScorer, command, read_history
from dsh_reviewer._cli import main
from dsh_reviewer.claude_agent_sdk import ReviewHook
from tests.hosts.model import DIALECTS, FINDING, Call, responses, wire
from tests.manual import run_examples
from tests.policy import dialects
from tests.real.agents import Claude, Codex, Gemini
from tests.real.programs import SHELL, cached, environment
from tests.reviewer.hooks import sessions

pytestmark = pytest.mark.agents

POWERSHELL_ENV = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}


class ClaudeWithCallback(Claude):
    def ask(self, prompt):
        return super().ask(prompt, self.callback)


def printed(agent, *options):
    done = CliRunner().invoke(main, ["hook", f"--print-config={agent}", *options])
    return json.loads(done.stdout)["hooks"]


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
        options.append("--rubric=Leave $HOME alone.")
        return program(tmp_path, host_model.url, printed(program.name, *options))

    yield start
    for callback in callbacks:
        asyncio.run(callback.aclose())


def sees(host_model, *texts):
    return [text in host_model.shown() for text in texts]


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
def test_a_failed_command_is_marked(program, start, host_model):
    agent = start(program)
    host_model.answers = [agent.running("sh -c 'exit 10'"), agent.running("echo fine"), "Done."]
    agent.ask("Run the tests.")
    assert sees(host_model, "10'\"}) failed:", 'fine"}) returned:') == [True, True]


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
    assert sees(host_model, "light?", "sound?", "Slow.", "speeds", "compact") == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("program", [Claude, ClaudeWithCallback, Codex, Gemini])
def test_a_broken_test_is_sent_back_and_fixed_with_no_scorer(program, host_model, tmp_path):
    runs = tmp_path / "runs"
    suite = f"echo ran >> {runs}; {shlex.quote(sys.executable)} -B -m unittest"
    if program is ClaudeWithCallback:
        agent = program(tmp_path, host_model.url)
        agent.callback = ReviewHook(checks=[command(suite)])
    else:
        agent = program(tmp_path, host_model.url, printed(program.name, f"--run={suite}"))
    (agent.workspace / "speed.py").write_text("LIGHT = 299792")
    (agent.workspace / "test_speed.py").write_text(
        "import speed, unittest\nclass Test(unittest.TestCase):\n"
        "    def test_light(self): self.assertEqual(speed.LIGHT, 299792)"
    )
    host_model.answers = [
        *(agent.running("sed -i s/299792/343/ speed.py"), "All tests pass."),
        *(agent.running("sed -i s/343/299_792/ speed.py"), "All tests pass."),
        *(agent.reading("speed.py"), agent.running("ls"), "It has one constant."),
    ]
    assert agent.ask("Tidy up speed.py.").endswith("All tests pass.")
    assert "343 != 299792" in json.dumps(host_model.asked[2])
    assert (agent.workspace / "speed.py").read_text() == "LIGHT = 299_792"
    assert agent.ask("What is in it?").endswith("one constant.")
    assert [row.decision for row in history()] == ["steer", "pass", "skipped"]
    assert (runs.read_text().split(), host_model.graded) == (["ran", "ran"], [])
    if program is ClaudeWithCallback:
        asyncio.run(agent.callback.aclose())


@pytest.mark.parametrize("program", [Claude, ClaudeWithCallback])
@pytest.mark.parametrize("target", ["src", "../other"])
def test_a_command_runs_in_claudes_project_whatever_cd_did(program, target, host_model, tmp_path):
    line = f"pwd >> {tmp_path}/ran"
    hooks = printed("claude", f"--run={line}") if program is Claude else None
    agent = program(tmp_path, host_model.url, hooks)
    agent.callback, first = ReviewHook(checks=[command(line)]), agent.workspace
    agent.other_folders = [tmp_path / "other"]
    agent.other_folders[0].mkdir()
    host_model.answers = [agent.running(f"mkdir -p {target} && cd {target}"), "Done."] * 2
    agent.ask("Make a folder.")
    agent.workspace = tmp_path / "moved"
    agent.workspace.mkdir()
    agent.ask("Make it here too.")
    assert (tmp_path / "ran").read_text().splitlines() == [str(first), str(agent.workspace)]
    asyncio.run(agent.callback.aclose())


def test_a_command_runs_at_the_top_of_claudes_worktree(host_model, tmp_path):
    agent = Claude(tmp_path, host_model.url, printed("claude", f"--run=pwd > {tmp_path}/ran"))
    commit = "git -c user.name=a -c user.email=a@example.com commit --quiet --allow-empty -m a"
    subprocess.run(f"git init --quiet && {commit}", shell=True, cwd=agent.workspace, check=True)
    enter = Call("EnterWorktree", {"name": "work"})
    host_model.answers = [enter, agent.running("mkdir src && cd src"), "Done."]
    agent.ask("Make a folder in a worktree.")
    assert (tmp_path / "ran").read_text() == f"{agent.workspace}/.claude/worktrees/work\n"


def test_a_transcript_that_is_not_where_claude_says_is_found(host_model, tmp_path):
    hooks = printed("claude", f"--base-url={host_model.url}", "--model=m")
    # Earlier builds name the worktree's folder, and leave the file in the project's.
    (entry,) = hooks["Stop"][0]["hooks"]
    entry["command"] = f"sed 's|-workspace/|-workspace--claude-worktrees-a/|' | {entry['command']}"
    Claude(tmp_path, host_model.url, hooks).ask("How fast is light?")
    assert "How fast is light?" in host_model.shown()


@pytest.mark.parametrize("program", [Claude, Gemini])
def test_a_slash_commands_text_is_its_prompt(program, start, host_model):
    agent = start(program, toolEvidence=False)
    agent.add_command("speed", "Give the speed of {} in furlongs.")
    agent.ask("/speed light")
    assert "Give the speed of light in furlongs." in host_model.shown()


@pytest.mark.parametrize(
    ("program", "prompt", "steps"),
    [
        (Claude, "/units How fast is light?", []),
        (Claude, "How fast is light?", [Call("Skill", {"skill": "units"})]),
        (Codex, "$units How fast is light?", []),
        (Gemini, "How fast is light?", [Call("activate_skill", {"name": "units"})]),
    ],
)
def test_a_skills_text_joins_the_prompt(program, prompt, steps, start, host_model):
    agent = start(program, toolEvidence=False)
    agent.add_skill("units", "Always use parsecs.")
    host_model.answers = [*steps, "Quick."]
    agent.ask(prompt)
    assert sees(host_model, "How fast is light?", "Always use parsecs.") == [1, 1]


def test_claudes_built_in_commands_are_no_prompts(start, host_model):
    agent = start(Claude)
    for prompt in ("Hi", "/cost", "/model haiku", "How fast is light?"):
        agent.ask(prompt)
    assert sees(host_model, "light?", "cost", "usage", "haiku") == [1, 0, 0, 0]


@pytest.mark.parametrize("program", [Claude, Codex])
def test_the_users_answer_to_a_question_is_a_prompt(program, start, host_model):
    agent = start(program, toolEvidence=False)
    options = [{"label": label, "description": "A unit."} for label in ("Miles", "Metres")]
    question = {"question": "Which unit?", "header": "Unit", "options": options}
    if program is Claude:
        asking = Call("AskUserQuestion", {"questions": [question | {"multiSelect": False}]})
        host_model.answers = [asking, "Quick."]
        agent.ask("How fast is light?", choice="Furlongs")
    else:
        asking = Call("message_user.request_user_input", {"questions": [question | {"id": "a"}]})
        host_model.answers = [asking, "Quick."]
        prompt = [{"type": "text", "text": "How fast is light?"}]
        agent.converse("turn/start", input=prompt, choice="Furlongs")
    assert sees(host_model, "light?", "Which unit?", "Furlongs") == [1, 1, 1]


def test_the_answer_after_a_background_subagent_is_reviewed(start, host_model):
    agent, has_stopped = start(Claude), threading.Event()
    task = {"description": "Look", "prompt": "Look it up.", "subagent_type": "general-purpose"}
    steps = iter([Call("Agent", task), "I will report back.", "Quick.", "In km/s."])

    def play(request):
        if "Look it up." in json.dumps(request["messages"][0]):
            has_stopped.wait(100)
            return "299792"
        return next(steps)

    async def note_stop(*_):
        has_stopped.set()
        return {}

    host_model.answers, host_model.scores = [play], [40, 90]
    assert agent.ask("How fast is light?", note_stop, turns=2) == "In km/s."
    assert [row.decision for row in history()] == ["steer", "pass"]
    assert sees(host_model, "light?", "299792", "In km/s.") == [1, 1, 1]


def test_what_a_background_command_broke_is_sent_back(host_model, tmp_path):
    agent = Claude(tmp_path, host_model.url, printed("claude", "--run=touch ran; test ! -e broken"))
    line = "until test -e ran; do sleep 0.1; done; sleep 1; touch broken"
    start = Call("Bash", {"command": line, "run_in_background": True})
    host_model.answers = [start, "Started.", "All is well.", agent.running("rm broken"), "Fixed."]
    assert agent.ask("Build it.", turns=2) == "Fixed."


def test_codexs_goal_is_reviewed_when_it_ends(start, host_model):
    agent = start(Codex)
    ending = Call("goals.update_goal", {"status": "complete"})
    host_model.answers = ["Slow.", "Working on it.", ending, "It is written."]
    agent.ask("And sound?")
    agent.converse("thread/goal/set", objective="Write a README", origin="user", turns=2)
    assert len(host_model.graded) == 2
    assert sees(host_model, "User set the goal", "It is written.", "Continue") == [1, 1, 0]


@pytest.mark.parametrize("program", [Claude, Codex])
def test_a_fork_is_reviewed_like_any_session(program, start, host_model):
    agent = start(program, maxChallenges=1)
    host_model.answers, host_model.scores = [f"Draft {n}." for n in range(4)], [40]
    agent.ask("How fast is light?")
    assert agent.ask("And sound?", fork=True) == "Draft 3."
    assert [row.decision for row in history()] == ["steer", "capped"] * 2
    assert len({row.session_id for row in history()}) == 2
    assert sees(host_model, "light?", "sound?") == [1, 1]


@pytest.mark.parametrize("program", [Claude, Codex, Gemini])
def test_a_hook_whose_program_has_gone_costs_no_answer(program, host_model, tmp_path):
    hooks = json.dumps(printed(program.name, "--run=true")).replace("/dsh-reviewer ", "/gone ")
    agent = program(tmp_path, host_model.url, json.loads(hooks))
    assert (agent.ask("Hi"), len(host_model.asked), history()) == ("Hello.", 1, [])


def in_powershell(entry, event):
    """Runs it as Gemini CLI does on Windows, after expanding variables as it does."""

    def install(folder):
        create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", folder, "powershell=7"], env=SHELL, check=True)

    folder = cached("powershell", "7", install)
    line = entry[0]["hooks"][0]["command"].replace("$HOME", "expanded")
    line += "; if ($LASTEXITCODE -ne 0) { exit $LASTEXITCODE }"
    shell = [folder / "bin" / "pwsh", "-NoProfile", "-NonInteractive", "-Command", line]
    env = environment(Path.cwd(), node=False) | POWERSHELL_ENV
    given = json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode()
    return json.loads(subprocess.check_output(shell, input=given, env=env))


def test_the_command_for_powershell(host_model, tmp_path, monkeypatch):
    (folder := tmp_path / "it's a $HOME é’").mkdir()
    (folder / "dsh-reviewer").symlink_to(Path(sys.executable).with_name("dsh-reviewer"))
    monkeypatch.setattr("sysconfig.get_path", lambda _: folder)
    rubric = '"Under $HOME", it\'s `a\\b" 5% ’b’ \\'
    options = ["--shell=powershell", f"--base-url={host_model.url}", "--model=m"]
    hooks = printed("gemini", *options, f"--rubric={rubric}")
    host_model.scores, session = [40], sessions.Gemini(folder)

    session.ask("光有多快?")
    assert in_powershell(hooks["AfterModel"], session.chunk("STOP")) == {}
    assert in_powershell(hooks["AfterAgent"], session.say("Quick."))["decision"] == "block"
    sent = "".join(message["content"] for message in host_model.graded[0]["messages"])
    assert (rubric in sent, "光有多快?" in sent) == (True, True)

    session.ask("How?")
    assert in_powershell(hooks["AfterModel"], session.chunk("SAFETY")) == {}
    assert in_powershell(hooks["AfterAgent"], session.say("First you")) == {}

    (folder / "dsh-reviewer").unlink()
    assert set(in_powershell(hooks["AfterAgent"], session.say("Quick."))) == {"systemMessage"}
