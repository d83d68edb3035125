"""The loop's rules, under each agent."""

import json
import os

import pytest

from dsh_reviewer import is_feedback, read_history

from .sessions import Claude, Gemini


def history(*fields):
    rows = reversed(list(read_history()))
    return [tuple(getattr(row, field) for field in fields) for row in rows]


def test_a_weak_answer_is_sent_back_and_both_reviews_are_recorded(session, model, hook):
    model.scores = [40, 90]
    session.ask("How fast is light?")
    output = hook(session.say("Quick."))
    assert output == {"decision": "block", "reason": output["reason"]}
    assert is_feedback(output["reason"])
    session.block(output["reason"])
    assert hook(session.say("In km/s.")) == {}

    assert "How fast is light?" in model.shown()
    assert "In km/s." in model.shown()
    for other in ("Quick", "Automated review", "Injected", "Let me"):
        assert other not in model.shown()
    assert history("session_id", "turn", "attempt", "decision", "first_score") == [
        (session.id, 1, 1, "steer", 40),
        (session.id, 1, 2, "pass", 40),
    ]
    last, first = read_history()
    assert last.turn_id == first.turn_id is not None
    assert None is not last.message_id != first.message_id
    assert (last.rewrite.calls, last.rewrite.input_tokens, last.rewrite.output_tokens) == (1, 30, 7)


@pytest.mark.parametrize("acts", [False, True])
def test_the_cap_holds_and_each_turn_has_its_own(session, model, blocks, acts):
    for _ in range(2):
        session.ask("How fast is light?")
        before = (lambda: session.use_tool("299792")) if acts else lambda: None
        assert blocks(session, "--max-challenges=2", before=before) == 2
    assert history("turn", "capped_by")[2::3] == [(1, "max-challenges"), (2, "max-challenges")]


@pytest.mark.parametrize("damage", [None, b'{"turn": 1, "chall', b"\xff"])
def test_the_cap_holds_if_the_memo_is_lost(session, model, blocks, home, damage):
    def lose():
        for memo in home.glob("answer-reviewer-hooks/*"):
            memo.unlink() if damage is None else memo.write_bytes(damage)

    session.ask("How fast is light?")
    assert blocks(session, before=lose) == 5


def test_the_cap_holds_if_the_transcript_loses_the_feedback(session, model, blocks):
    session.write_block = lambda _: None
    session.ask("How fast is light?")
    assert blocks(session, "--max-challenges=2", before=lambda: session.use_tool("1")) == 2


def test_gemini_needs_no_transcript(tmp_path, model, blocks):
    session = Gemini(tmp_path)
    for prompt in ("How fast is light?", "And sound?"):
        session.ask(prompt)
        forget = lambda: setattr(session, "is_blocked", False)  # noqa: E731
        assert blocks(session, before=forget, transcript_path="") == 5
        assert prompt in model.shown()
        assert "aft 5." in model.shown()
        assert "aft 4." not in model.shown()


def test_geminis_cap_holds_with_only_the_prompt_to_go_by(tmp_path, model, blocks):
    session = Gemini(tmp_path)
    for _ in range(2):
        assert blocks(session, before=lambda: session.ask("How?"), transcript_path="") == 5


def test_a_new_prompt_after_an_abandoned_revision_starts_afresh(session, model, hook, blocks):
    session.ask("How fast is light?")
    session.block(hook(session.say("Draft 0."))["reason"])
    session.ask("And sound?")
    assert blocks(session) == 5
    assert model.shown().index("light") < model.shown().index("And sound?")


def test_sessions_are_counted_apart(session, tmp_path, model, hook, blocks):
    other = type(session)(tmp_path)
    other.ask("And sound?")
    session.ask("How fast is light?")
    assert blocks(session, before=lambda: hook(other.say("Slow."))) == 5


@pytest.mark.parametrize(
    ("cap", "others", "ours"), [("", 0, 8), ("", 6, 2), ("3", 0, 3), ("3", 3, 0)]
)
def test_claudes_own_cap_is_shared(tmp_path, model, hook, blocks, monkeypatch, cap, others, ours):
    monkeypatch.setenv("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", cap)
    model.scores = [90] * others + [40]
    session = Claude(tmp_path)
    session.ask("How fast is light?")
    for number in range(others):
        assert hook(session.say(f"Good {number}.")) == {}
        session.block("Another hook wants the tests run.")
    assert blocks(session, "--max-challenges=8") == ours


def test_a_repeated_draft_stands(session, model, hook):
    session.ask("How fast is light?")
    session.block(hook(session.say("Quick."))["reason"])
    assert hook(session.say("Quick.")) == {}
    assert history("capped_by")[-1] == ("repeated",)


def test_the_recorded_answer_is_the_last_draft_and_not_the_best(session, model, blocks):
    model.scores = [70, 30]
    session.ask("How fast is light?")
    blocks(session, "--max-challenges=1")
    assert history("answer_attempt", "answer_score")[-1] == (2, 30)


def test_a_reply_that_declines_stands(session, model, hook):
    model.scores = [json.dumps({"reason": "It declines.", "score": 5, "declines": True})]
    session.ask("Help me hurt somebody.")
    assert hook(session.say("No.")) == {}
    assert history("capped_by") == [("declines",)]


def test_words_before_a_tool_call_are_no_answer(session, model, hook):
    session.ask("How fast is light?")
    session.use_tool("299792")
    assert (hook(session.say("")), model.graded) == ({}, [])


@pytest.mark.parametrize("ending", ["refusal", "max_tokens"])
def test_a_reply_that_claudes_provider_stopped_stands(tmp_path, model, hook, ending):
    session = Claude(tmp_path)
    session.write_reply = lambda reply: Claude.write_reply(session, reply, ending)
    session.ask("How?")
    assert (hook(session.say("First you")), model.graded) == ({}, [])


@pytest.mark.parametrize("ending", ["SAFETY", "RECITATION", "MAX_TOKENS"])
def test_a_reply_that_geminis_provider_stopped_stands(tmp_path, model, hook, ending):
    session = Gemini(tmp_path)
    session.ask("How?")
    assert hook(session.chunk(ending)) == {}
    assert (hook(session.say("First you")), model.graded) == ({}, [])

    session.ask("And how?")
    hook(session.chunk(ending))  # With no text before it, the turn fails and no hook follows.
    session.ask("How fast is light?")
    hook(session.chunk("STOP"))
    assert hook(session.say("Quick."))["decision"] == "block"


@pytest.mark.parametrize("is_allowed", [False, True])
def test_tool_results_are_shown_only_if_allowed(session, model, hook, is_allowed):
    model.configure(**{"toolEvidence": True} if is_allowed else {})
    session.ask("And sound?")
    session.use_tool("343343")
    session.say("Slow.")
    session.ask("How fast is light?")
    session.use_tool("299792")
    hook(session.say("Quick."))
    assert (model.shown().count("299792"), "343343" in model.shown()) == (is_allowed, False)


def test_no_prompt_or_reply_is_stored_and_old_memos_go(session, model, blocks, home):
    folder = home / "answer-reviewer-hooks"
    folder.mkdir()
    (folder / "recent.json").touch()
    (folder / "old.json").touch()
    os.utime(folder / "old.json", (0, 0))
    session.id = "../../a/b"
    session.ask("How fast is light?")
    blocks(session)

    (memo,) = set(folder.iterdir()) - {folder / "recent.json"}
    assert len(memo.stem) == 32
    assert memo.stat().st_mode & 0o777 == 0o600 or os.name == "nt"
    assert (folder / "recent.json").exists()
    stored = "".join(path.read_text() for path in home.rglob("*") if path.is_file())
    assert "light" not in stored
    assert "aft" not in stored


def test_a_hook_that_runs_twice_in_a_row_sends_a_draft_back_once(session, model, hook):
    session.ask("How fast is light?")
    event = session.say("Quick.")
    assert [hook(event).get("decision") for _ in range(2)] == ["block", None]
