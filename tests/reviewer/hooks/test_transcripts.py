"""The scorer is shown this turn's question, or is not asked."""

import pytest

from .sessions import Claude, Codex, Gemini


@pytest.fixture(params=[Claude, Codex])
def lagging(request, tmp_path):
    session = request.param(tmp_path)
    session.ask("And sound?")
    session.say("Quick.")
    return session


@pytest.mark.parametrize("reply", ["Quick.", "Very quick."])
def test_a_reply_is_never_scored_against_an_earlier_prompt(lagging, model, hook, reply):
    lagging.lags = True
    lagging.ask("How fast is light?")
    assert "not in the agent's transcript" in hook(lagging.say(reply))["systemMessage"]
    assert model.graded == []


@pytest.mark.parametrize("opening", ["<task-notification>It has ended.</task-notification>", ""])
def test_a_turn_that_no_person_opened_is_not_reviewed(session, model, hook, opening):
    session.ask("And sound?")
    session.say("Slow.")
    session.ask(opening)
    assert (hook(session.say("It is built.")), model.graded) == ({}, [])


def test_feedback_that_gemini_gives_as_the_prompt_is_no_question(tmp_path, model, hook):
    session = Gemini(tmp_path)
    session.ask("How fast is light?")
    session.prompt = hook(session.say("Quick."))["reason"]
    session.block(session.prompt)
    event = session.say("Very quick.")
    assert (hook(event | {"transcript_path": ""}), len(model.graded)) == ({}, 1)
    assert "revision 2" in hook(event)["reason"]
    assert "How fast is light?" in model.shown()


def test_the_output_of_a_users_own_command_is_no_prompt(session, model, hook):
    if isinstance(session, Claude):
        session.ask("<bash-input>cat key</bash-input><bash-stdout>secret</bash-stdout>")
        session.row("user", "<bash-stdout>secret</bash-stdout><bash-stderr></bash-stderr>")
    elif isinstance(session, Codex):
        session.hear("<user_shell_command>secret</user_shell_command>", "shell.user_command")
    else:
        session.ask("I ran the following shell command:\n```sh\ncat key\n```\n\nsecret")
    session.ask("How fast is light?")
    assert hook(session.say("Quick."))["decision"] == "block"
    assert "secret" not in model.shown()


def test_rows_that_come_late_or_in_pieces_are_awaited(lagging, model, hook, monkeypatch):
    written = lagging.path.stat().st_size
    lagging.ask("How fast is light?")
    event = lagging.say("Very quick.")
    whole = lagging.path.read_bytes()
    sizes = iter(range(written + 50, 2 * len(whole), 50))
    lagging.path.write_bytes(whole[:written])
    monkeypatch.setattr("dsh_reviewer._hosts.hooks.reading.MAX_LAG_S", 100)
    monkeypatch.setattr(
        "dsh_support.drivers.Pause.run", lambda _: lagging.path.write_bytes(whole[: next(sizes)])
    )
    assert hook(event)["decision"] == "block"
    assert "How fast is light?" in model.shown()


def test_the_inputs_reply_is_scored_if_its_row_never_comes(session, model, hook):
    session.ask("How fast is light?")
    session.block(hook(session.say("Quick."))["reason"])
    session.lags = True
    assert "revision 2" in hook(session.say("In km/s."))["reason"]
    assert "km/s." in model.shown()
    assert "Quick" not in model.shown()


@pytest.mark.parametrize("path", [None, "", "missing.jsonl", "."])
def test_without_a_transcript_the_answer_stands(lagging, model, hook, path):
    output = hook(lagging.say("Quick.") | {"transcript_path": path})
    assert ("keeps no transcript" in output["systemMessage"], model.graded) == (True, [])


def test_odd_rows_are_passed_over(session, model, hook):
    junk = b'\xef\xbb\xbf{}\r\n\n[1]\n"a"\n{"type": "user"}\n{"torn\n\xff\n' + b"[" * 10**5 + b"\n"
    session.path.write_bytes(junk)
    session.ask("How fast is light? \ud83d")
    assert hook(session.say("Quick. \ud83d"))["decision"] == "block"
    assert "How fast is light?" in model.shown()


def test_a_prompt_that_was_rewound_is_forgotten(session, model, hook):
    session.ask("What is light?")
    session.say("A wave.")
    leaf = getattr(session, "leaf", None)
    session.ask("And sound?")
    session.say("Slow.")
    if isinstance(session, Gemini):
        session.write({"$rewindTo": session.prompt_row["id"]})
    session.write({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}})
    session.leaf = leaf
    session.ask("How fast is it?")
    hook(session.say("Quick."))
    assert "What is light?" in model.shown()
    assert "sound" not in model.shown()


def test_claude_hears_the_user_during_a_turn_and_not_a_subagent(tmp_path, model, hook):
    session = Claude(tmp_path)
    session.ask("How fast is light?")
    session.row("user", "A subagent's task.", isSidechain=True)
    session.row("user", "A summary so far.", isCompactSummary=True)
    session.write({"attachment": {"type": "queued_command", "prompt": "In glass, I mean."}})
    hook(session.say("Quick."))
    shown = [text in model.shown() for text in ("light", "glass", "subagent's", "summary so")]
    assert shown == [True, True, False, False]


def test_a_build_that_names_no_turn_is_followed_by_its_rows(tmp_path, model, hook, blocks):
    session = Claude(tmp_path)
    for prompt in ("How fast is light?", "And sound?"):
        session.ask(prompt)
        assert blocks(session, "--max-challenges=2", prompt_id=None) == 2
    session.lags = True
    session.ask("And heat?")
    assert set(hook(session.say("Slow.") | {"prompt_id": None})) == {"systemMessage"}
