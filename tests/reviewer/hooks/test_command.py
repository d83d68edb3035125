"""The command's configuration and failures, and the same hook as a callback."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer import FunctionScorer, SettingsError, read_history
from dsh_reviewer._cli import main
from dsh_reviewer.claude_agent_sdk import ReviewHook
from tests.hosts.model import DOWN, HANG, EndlessScorer
from tests.reviewer.scripted import scoring, verdict

from .sessions import Claude, Gemini


@pytest.fixture
def event(tmp_path):
    session = Claude(tmp_path)
    session.ask("How fast is light?")
    return session.say("Quick.")


def printed(agent, *options):
    done = CliRunner().invoke(main, ["hook", "--print-config", agent, *options])
    return {name: entry["hooks"][0] for name, (entry,) in json.loads(done.stdout)["hooks"].items()}


def run_in_shell(entry, event):
    given = json.dumps(event, separators=(",", ":")).encode()
    return json.loads(subprocess.check_output(["/bin/sh", "-c", entry["command"]], input=given))


def test_the_printed_command_carries_its_options_and_counts_across_processes(session, model):
    rubric = 'It\'s under $HOME; `id` "5"'
    entries = printed(type(session).__name__, "--rubric", rubric, "--max-challenges", "0")
    assert "--max-challenges=0" in next(iter(entries.values()))["command"]
    entries = printed(type(session).__name__, "--rubric", rubric)
    session.ask("How fast is light?")
    event = session.say("Quick.")
    entry = entries[event["hook_event_name"]]
    assert entry["timeout"] == (660_000 if isinstance(session, Gemini) else 660)
    assert "$HOME" not in entry["command"]

    session.block(run_in_shell(entry, event)["reason"])
    assert rubric in "".join(message["content"] for message in model.graded[0]["messages"])
    assert run_in_shell(entry, session.say("Quick.")) == {}
    assert next(read_history()).capped_by == "repeated"


def test_geminis_second_entry_starts_the_hook_only_for_a_cut(tmp_path, model, hook, home):
    session, entry = Gemini(tmp_path), printed("gemini")["AfterModel"]
    session.ask("How?")
    for ending in (None, "STOP"):
        assert run_in_shell(entry, session.chunk(ending)) == {}
    assert not (home / "answer-reviewer-hooks").exists()
    assert run_in_shell(entry, session.chunk("SAFETY")) == {}
    assert (hook(session.say("First you")), model.graded) == ({}, [])


@pytest.mark.parametrize("options", [["cursor"], ["claude", "--model=m"], ["claude", "--what"]])
def test_a_person_gets_a_usage_error(options):
    done = CliRunner().invoke(main, ["hook", "--print-config", *options])
    assert (done.exit_code, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--treshold=5"], "--threshold"),
        (["--threshold=high"], "--threshold"),
        (["--max-challenges=9"], "--max-challenges"),
        (["--rubric"], "--rubric"),
        (["extra"], "extra"),
        (["--model=m"], "--provider"),
        (["--provider=nobody", "--model=m"], "nobody"),
        (["--timeout-ms=0"], "timeout_ms"),
        (["--scorer=missing:name"], "cannot be imported"),
        ([], "no scorer is set"),
    ],
)
def test_bad_options_let_the_answer_stand(event, hook, options, cause):
    ((key, message),) = hook(event, *options).items()
    assert (key, cause in message) == ("systemMessage", True)


@pytest.mark.parametrize(
    "given",
    [b"", b"secret", b"\xff\xfe", b"[]", b"null", b"{}", b"[" * 10**5],
    ids=range(7),
)
def test_bad_input_lets_the_answer_stand(model, hook, given):
    ((key, message),) = hook(given).items()
    assert (key, "secret" in message) == ("systemMessage", False)


def test_other_events_are_not_reviewed(event, model, hook):
    assert hook(event | {"hook_event_name": "SubagentStop"}) == {}
    assert "under Stop" in hook(event | {"hook_event_name": "PreToolUse"})["systemMessage"]
    model.configure(enabled=False)
    assert (hook(event), model.graded) == ({}, [])


def test_broken_settings_are_named(event, hook, settings_file):
    settings_file.write_text("{")
    assert str(settings_file) in hook(event)["systemMessage"]


@pytest.mark.parametrize(("step", "error"), [(DOWN, "model-error"), (HANG, "timeout")])
def test_a_failed_review_is_recorded_even_under_raise(event, model, hook, step, error):
    model.scores = [step]
    model.configure(onError="raise", timeoutMs=50 if step is HANG else 60_000)
    assert set(hook(event)) == {"systemMessage"}
    assert next(read_history()).error == error


def test_nothing_is_paid_for_or_blocked_if_it_cannot_be_counted(event, model, hook, home):
    (home / "answer-reviewer-hooks").touch()
    assert "answer-reviewer-hooks" in hook(event)["systemMessage"]
    assert model.graded == []


def test_a_scorer_may_print_or_exit_and_is_not_taken_from_the_project(event, hook, monkeypatch):
    Path("noisy.py").write_text(f"def score(messages):\n print('Hi')\n return {verdict(40)!r}")
    Path("leaving.py").write_text("raise SystemExit(2)")
    assert "cannot be imported" in hook(event, "--scorer=noisy:score")["systemMessage"]
    monkeypatch.syspath_prepend(Path.cwd())
    assert hook(event, "--scorer=noisy:score")["decision"] == "block"
    assert "SystemExit" in hook(event, "--scorer=leaving:score")["systemMessage"]


def test_the_callback_needs_a_scorer():
    with pytest.raises(SettingsError, match="no scorer is set"):
        ReviewHook()


@pytest.mark.anyio
async def test_one_callback_serves_many_sessions(tmp_path):
    async def play(session):
        session.ask("How fast is light?")
        count = 0
        while output := await review(session.say(f"Draft {count}."), None, {"signal": None}):
            session.block(output["reason"])
            count += 1
        return count

    async with ReviewHook(scoring(40), max_challenges=2, attribution={"team": "a"}) as review:
        assert await asyncio.gather(*(play(Claude(tmp_path)) for _ in range(10))) == [2] * 10
    assert [row.attribution for row in read_history()] == [{"team": "a"}] * 30


@pytest.mark.anyio
async def test_a_hook_that_is_listed_twice_sends_a_reply_back_once(event):
    async with ReviewHook(scoring(40)) as one, ReviewHook(scoring(40)) as other:
        outputs = await asyncio.gather(one(event), other(event))
    assert [output.get("decision") for output in outputs] == ["block", None]
    assert len(list(read_history())) == 1


@pytest.mark.anyio
async def test_a_cancelled_callback_counts_nothing_and_holds_no_lock(event):
    endless = EndlessScorer()
    async with ReviewHook(FunctionScorer(endless.score)) as review:
        task = asyncio.create_task(review(event))
        await asyncio.to_thread(endless.started.wait)
        task.cancel()
        await asyncio.wait([task])
    async with ReviewHook(scoring(40)) as review:
        assert "revision 1 of" in (await review(event))["reason"]


@pytest.mark.anyio
@pytest.mark.parametrize(("pace", "scores"), [({"background": True}, [40]), ({"sample": 0}, [])])
async def test_the_callback_keeps_its_pace(event, pace, scores):
    async with ReviewHook(scoring(40), **pace) as review:
        assert await review(event) == {}
    assert [row.score for row in read_history()] == scores
