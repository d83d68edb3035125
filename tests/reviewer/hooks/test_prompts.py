"""The scorer sees what the agent was asked, by whatever route, and nothing else."""

import json
from uuid import uuid4

import pytest

from dsh_reviewer import read_history

from .sessions import Claude, Codex, Gemini

CAVEAT = "<local-command-caveat>The command below was run directly.</local-command-caveat>"


@pytest.fixture
def claude(tmp_path):
    return Claude(tmp_path)


@pytest.fixture
def codex(tmp_path):
    folder = tmp_path / "sessions" / "2027" / "01" / "04"
    folder.mkdir(parents=True)
    return Codex(folder)


def start_turn(session):
    session.turn_id, session.is_blocked = str(uuid4()), False


def tagged(name, arguments=""):
    return (
        f"<command-name>/{name}</command-name>\n<command-message>{name}</command-message>\n"
        f"<command-args>{arguments}</command-args>"
    )


def test_a_slash_commands_text_is_its_prompt(claude, model, blocks):
    start_turn(claude)
    claude.row("user", tagged("speed", "light"))
    claude.row("user", [{"type": "text", "text": "Give it in furlongs."}], isMeta=True)
    claude.row("user", "Injected by the agent.", isMeta=True)
    assert blocks(claude, "--max-challenges=2") == 2
    assert "/speed light\n\nGive it in furlongs." in model.shown()
    assert ("command-name" in model.shown(), "Injected" in model.shown()) == (False, False)


@pytest.mark.parametrize(
    "rows",
    [
        [CAVEAT, tagged("compact"), "<local-command-stdout>Compacted</local-command-stdout>"],
        ["/compact keep the numbers"],
        [tagged("model", "haiku"), "<local-command-stdout>Set to haiku</local-command-stdout>"],
        [CAVEAT, tagged("cost")],
        [CAVEAT, "/cost"],
        [CAVEAT, tagged("context"), "## Context usage"],
        [tagged("cost")],
    ],
)
def test_a_built_in_command_is_no_prompt(claude, model, hook, rows):
    start_turn(claude)
    for text in rows:
        claude.row("user", text, isMeta=text.startswith((CAVEAT, "##")))
    claude.ask("How fast is light?")
    hook(claude.say("Quick."))
    assert "How fast is light?" in model.shown()
    for word in ("compact", "haiku", "cost", "usage", "command"):
        assert word not in model.shown().lower()


def test_a_skills_text_joins_the_prompt(session, model, hook):
    session.ask("How fast is light?")
    if isinstance(session, Claude):
        session.use_tool("Launching skill: units", "Skill")
        session.row("user", "Always use parsecs.", isMeta=True, sourceToolUseID="c")
    elif isinstance(session, Codex):
        session.hear("<skill>Always use parsecs.</skill>", "skills.selected_skill_instructions")
    else:
        output = "Always use parsecs.<available_resources>private.txt</available_resources>"
        session.use_tool(output, "activate_skill")
    hook(session.say("Quick."))
    assert model.shown().index("light?") < model.shown().index("parsecs")
    assert "private" not in model.shown()


def test_the_users_answer_to_a_question_is_a_prompt_and_renews_no_cap(session, model, blocks):
    def question():
        if isinstance(session, Claude):
            session.use_tool('"Which unit?"="Furlongs"', "AskUserQuestion")
        else:
            name = "request_user_input" if isinstance(session, Codex) else "ask_user"
            questions = {"questions": [{"question": "Which unit?"}]}
            session.use_tool('{"answers":{"0":"Furlongs"}}', name, questions)
        session.use_tool('{"answers": "private"}')

    session.ask("How fast is light?")
    assert blocks(session, "--max-challenges=2", before=question) == 2
    shown = [text in model.shown() for text in ("light?", "Which unit?", "Furlongs", "private")]
    assert shown == [True, True, True, False]


def test_claude_is_asked_by_a_plan_and_by_the_reason_for_a_denial(claude, model, hook):
    claude.ask("Tidy up.")
    claude.use_tool("Approved plan: rename it.", "ExitPlanMode")
    claude.use_tool("Leave main.py alone.", "Edit", is_error=True, holdsPersonsWords=True)
    claude.use_tool("The input is invalid.", "AskUserQuestion", is_error=True)
    hook(claude.say("Done."))
    assert [text in model.shown() for text in ("rename", "main.py", "invalid")] == [1, 1, 0]


def test_gemini_is_asked_by_a_hint_and_not_by_a_file(tmp_path, model, hook):
    session = Gemini(tmp_path)
    for prompt in ("What is in @a?", "And in @b?"):
        session.ask(f"{prompt}\n--- Content from referenced files ---\nprivate")
    session.row("user", "User steering update:\n<user_input>\nBe brief.\n</user_input>\nInternal")
    session.use_tool("Plan rejected. User feedback: Use a table.", "exit_plan_mode")
    hook(session.say("Numbers."))
    words = ("@a?", "@b?", "brief", "table", "private", "Internal")
    assert [text in model.shown() for text in words] == [1, 1, 1, 1, 0, 0]


def test_feedback_that_we_did_not_send_uses_up_no_cap(session, model, hook, blocks):
    session.ask("And sound?")
    feedback = hook(session.say("Slow."))["reason"]
    session.ask(f"Translate into French:\n{feedback}")
    session.use_tool(feedback)
    assert blocks(session, "--max-challenges=2") == 2
    assert "Translate into French" in model.shown()


def delegate(claude, task):
    claude.use_tool(
        "Launched.", "Agent", toolUseResult={"status": "async_launched", "agentId": task}
    )


def running(*tasks, kind="subagent"):
    return {"background_tasks": [{"id": each, "type": kind, "status": "running"} for each in tasks]}


def report_of(task):
    return f"<task-notification>\n<task-id>{task}</task-id>\n299792\n</task-notification>"


def notify(claude, task):
    start_turn(claude)
    claude.row("user", report_of(task))


def test_the_answer_after_the_last_subagents_report_is_reviewed(claude, model, hook, blocks):
    claude.ask("How fast is light?")
    delegate(claude, "a")
    delegate(claude, "b")
    assert hook(claude.say("I will report back.") | running("a", "b")) == {}
    notify(claude, "a")
    # The second has ended too, and its report is still in the queue.
    claude.write({"type": "queue-operation", "operation": "enqueue", "content": report_of("b")})
    assert (hook(claude.say("One to go.") | running()), model.graded) == ({}, [])
    notify(claude, "b")
    assert blocks(claude, "--max-challenges=2") == 2
    assert ("light?" in model.shown(), "299792" in model.shown()) == (True, False)


def test_a_subagents_answer_is_held_to_its_own_question(claude, model, hook):
    model.scores = [90]
    claude.ask("How fast is light?")
    delegate(claude, "a")
    hook(claude.say("I will report back.") | running("a"))
    claude.ask("And sound?")
    hook(claude.say("Slow.") | running("a"))
    assert "And sound?" in model.shown()
    notify(claude, "a")
    hook(claude.say("Quick."), "--tool-evidence")
    assert [text in model.shown() for text in ("light?", "299792", "sound")] == [1, 1, 0]


def test_a_subagent_in_each_revision_renews_no_cap(claude, model, hook):
    claude.ask("How fast is light?")
    for task in "abc":
        delegate(claude, task)
        assert hook(claude.say("I will report back.") | running(task)) == {}
        notify(claude, task)
        if output := hook(claude.say(f"Draft {task}."), "--max-challenges=2"):
            claude.block(output["reason"])
    rows = [(row.turn, row.decision) for row in read_history()]
    assert rows == [(1, "capped"), (1, "steer"), (1, "steer")]


def test_a_server_in_the_background_puts_off_no_review(claude, model, hook):
    claude.ask("Start the server.")
    assert hook(claude.say("It is up.") | running("a", kind="shell"))["decision"] == "block"


def test_codexs_goal_is_reviewed_when_it_ends(codex, model, hook):
    def continue_goal():
        start_turn(codex)
        start = {"turn_id": codex.turn_id, "turn_attribution": {"turn_trigger": "goal"}}
        codex.write({"type": "event_msg", "payload": {"type": "task_started"} | start})
        codex.hear("Continue working toward the goal.", "goal.internal_context")

    codex.ask("And sound?")
    codex.block(hook(codex.say("Slow."))["reason"])
    codex.hear('User set the goal: "Write a README"', "user.goal")
    continue_goal()
    assert (hook(codex.say("Working on it.")), len(model.graded)) == ({}, 1)
    continue_goal()
    codex.use_tool("{}", "update_goal", {"status": "complete"})
    assert "revision 1 of" in hook(codex.say("It is written."))["reason"]
    assert ("README" in model.shown(), "Continue" in model.shown()) == (True, False)


def test_a_fork_of_claudes_session_has_its_own_cap_and_tools(claude, tmp_path, model, blocks):
    claude.ask("And sound?")
    claude.use_tool("343343")
    blocks(claude, "--max-challenges=2")
    claude.ask("How fast is light?")
    fork = Claude(tmp_path)
    fork.turn_id, fork.leaf, fork.is_blocked = claude.turn_id, claude.leaf, False
    rows = map(json.loads, claude.path.read_text().splitlines())
    fork.write(*(row | {"promptId": fork.turn_id} for row in rows))
    assert blocks(fork, "--max-challenges=2", "--tool-evidence") == 2
    assert [text in model.shown() for text in ("sound", "light", "343343")] == [1, 1, 0]


def fork_of(parent, folder):
    folder.mkdir(parents=True, exist_ok=True)
    fork = Codex(folder)
    base = {"thread_id": parent.id, "end_byte_offset": parent.path.stat().st_size}
    fork.write({"type": "session_meta", "payload": {"history_base": base}})
    return fork


def test_a_fork_of_codexs_session_has_the_prompts_before_it(codex, tmp_path, model, blocks):
    codex.ask("What is light?")
    blocks(codex, "--max-challenges=2")
    child = fork_of(codex, tmp_path / "archived_sessions")
    child.ask("Is it a wave?")
    child.say("Yes.")
    grandchild = fork_of(child, tmp_path / "sessions" / "2027" / "02" / "01")
    codex.ask("And sound?")
    grandchild.ask("How fast is it?")
    assert blocks(grandchild, "--max-challenges=2") == 2
    assert [text in model.shown() for text in ("light?", "wave", "fast", "sound")] == [1, 1, 1, 0]


def test_a_transcript_in_another_projects_folder_is_found(tmp_path, model, hook):
    (folder := tmp_path / "projects" / "-repo").mkdir(parents=True)
    claude = Claude(folder)
    claude.ask("How fast is light?")
    named = folder.with_name("-repo--claude-worktrees-a") / claude.path.name
    assert hook(claude.say("Quick.") | {"transcript_path": str(named)})["decision"] == "block"
    assert "How fast is light?" in model.shown()
