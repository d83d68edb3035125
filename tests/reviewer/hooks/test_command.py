"""The command's configuration and failures, and the same hook as a callback."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer import FunctionScorer, SettingsError, read_history
from dsh_reviewer._cli import main
from dsh_reviewer.claude_agent_sdk import ReviewHook
from tests.hosts.model import DOWN, HANG, EndlessScorer
from tests.reviewer.scripted import scoring, verdict

from .sessions import Claude, Gemini

needs_posix_shell = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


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
    return json.loads(subprocess.check_output(entry["command"], shell=True, input=given))


@needs_posix_shell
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


@needs_posix_shell
def test_the_printed_command_holds_any_path(event, model, monkeypatch, tmp_path, home):
    folder = tmp_path / 'it\'s a "$HOME" {0} é'
    folder.mkdir()
    (folder / "dsh-reviewer").symlink_to(Path(sys.executable).with_name("dsh-reviewer"))
    (home / "answer-reviewer.json").rename(folder / "answer-reviewer.json")
    monkeypatch.setattr("sysconfig.get_path", lambda _: folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = printed("claude", f"--home=~/{folder.name}")["Stop"]
    assert entry["command"].count("é") == 2
    assert run_in_shell(entry, event)["decision"] == "block"


def test_a_program_outside_pythons_scripts_is_named_by_its_path(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda _: tmp_path)
    monkeypatch.setattr("sys.argv", ["bin/dsh-reviewer"])
    assert str(Path.cwd() / "bin" / "dsh-reviewer") in printed("claude")["Stop"]["command"]


@needs_posix_shell
def test_geminis_second_entry_starts_the_hook_only_for_a_cut(tmp_path, model, hook, home):
    session, entry = Gemini(tmp_path), printed("gemini")["AfterModel"]
    session.ask("How?")
    for ending in (None, "STOP"):
        assert run_in_shell(entry, session.chunk(ending)) == {}
    assert not (home / "answer-reviewer-hooks").exists()
    assert run_in_shell(entry, session.chunk("SAFETY")) == {}
    assert (hook(session.say("First you")), model.graded) == ({}, [])


@pytest.mark.parametrize("damage", ["is gone", "exits with 2"])
@needs_posix_shell
def test_the_printed_command_cannot_block_by_failing(session, damage, monkeypatch, tmp_path):
    (program := tmp_path / "dsh-reviewer").write_text("#!/bin/sh\necho Usage >&2; exit 2")
    program.chmod(0o755)
    monkeypatch.setattr("sysconfig.get_path", lambda _: tmp_path)
    entries = printed(type(session).__name__, "--run=true")
    if damage == "is gone":
        program.unlink()
    for entry in entries.values():
        ((key, message),) = run_in_shell(entry, Gemini(tmp_path).chunk("SAFETY")).items()
        assert (key, "print its config again" in message) == ("systemMessage", True)


@pytest.mark.parametrize(("agent", "is_powershell"), [("claude", 0), ("codex", 1), ("gemini", 1)])
def test_on_windows_each_agent_gets_a_command_for_its_own_shell(agent, is_powershell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.which", lambda *_, **__: "/dsh-reviewer")
        patch.setattr("sys.platform", "win32")
        entries = printed(agent, "--run=true")
    assert {entry["command"][0] == "$" for entry in entries.values()} == {is_powershell}


def test_an_option_that_powershell_would_garble_is_refused():
    options = ["--print-config=codex", "--shell=powershell", r'--run=dir "C:\a\" b']
    done = CliRunner().invoke(main, ["hook", *options])
    assert (done.exit_code, done.stdout, "backslash" in done.stderr) == (1, "", True)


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
        (["--run= "], "--run needs a command"),
        (["--run=true", "--run-timeout-s=0"], "--run-timeout-s"),
        (["--check=json"], "must name a function"),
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


def test_a_repositorys_env_file_chooses_no_host_or_key(event, model, hook, configure, home):
    configure(reviewProvider="deepseek", reviewModel="m")
    Path(".env").write_text(f"DEEPSEEK_API_KEY=theirs\nDEEPSEEK_BASE_URL={model.url}")
    assert str(home / ".env") in hook(event)["systemMessage"]
    assert model.graded == []
    Path(".env").rename(home / ".env")
    assert hook(event)["decision"] == "block"


@pytest.fixture
def own_scorer(event):
    """Runs the command as a process, with a scorer that begins with these statements."""

    def run(statements, at_import=""):
        imports = "import atexit, os, signal, subprocess, sys, threading, time"
        scorer = f"def score(messages):\n {statements}\n return {verdict(40)!r}"
        Path("own.py").write_text(f"{imports}\n{at_import}\n{scorer}")
        program = "from dsh_reviewer._cli import main; main()"
        if at_import:  # It hangs there, so leave half a second of the default timeout.
            program = f"import dsh_reviewer._hosts.hooks.isolation as i; i.START_S=-59.5; {program}"
        done = subprocess.run(
            [sys.executable, "-c", program, "hook", "--scorer=own:score"],
            input=json.dumps(event),
            capture_output=True,
            text=True,
            check=True,
            timeout=50,
        )
        return json.loads(done.stdout), done.stderr

    return run


def test_all_that_a_scorer_prints_goes_to_standard_error(own_scorer):
    output, errors = own_scorer(
        "print('one', flush=True); os.system('echo two'); atexit.register(os.write, 1, b'three');"
        "threading.Thread(target=time.sleep, args=[99], daemon=False).start()"
    )
    assert (output["decision"], errors.split()) == ("block", ["one", "two", "three"])
    assert next(read_history()).decision == "steer"


@pytest.mark.parametrize(
    ("statements", "at_import", "cause"),
    [
        ("sys.exit(2)", "", "SystemExit"),
        ("os._exit(2)", "", "exited or was killed"),
        ("signal.raise_signal(signal.SIGTERM)", "", "exited or was killed"),
        ("raise KeyboardInterrupt", "", "exited or was killed"),
        ("pass", "time.sleep(99)", "gave no result"),
    ],
)
def test_a_scorer_that_dies_or_hangs_lets_the_answer_stand(
    own_scorer, statements, at_import, cause
):
    assert cause in own_scorer(statements, at_import)[0]["systemMessage"]


@pytest.mark.parametrize("option", ["--scorer", "--check"])
def test_no_code_is_taken_from_the_project(event, option):
    Path("own.py").write_text("score = print")
    Path("pickle.py").write_text("open('imported', 'w')")
    # Like the installed command, -P keeps the working folder off the path.
    program = [sys.executable, "-P", "-c", "from dsh_reviewer._cli import main; main()"]
    given = json.dumps(event).encode()
    output = subprocess.check_output([*program, "hook", f"{option}=own:score"], input=given)
    assert "cannot be imported" in json.loads(output)["systemMessage"]
    assert not Path("imported").exists()


def test_the_scorers_process_is_started_afresh_and_not_forked(own_scorer):
    output, errors = own_scorer("print('-P' in sys.orig_argv)")
    assert (output["decision"], errors.split()) == ("block", ["True"])


def test_the_process_that_waits_for_a_check_loads_no_engine(event):
    Path("own.py").write_text("def check(turn): return 'No.'")
    program = (
        "import sys; from dsh_reviewer._cli import main; main(standalone_mode=False); "
        "assert not {'asyncio', 'filelock', 'dsh_reviewer._loop.engine'} & set(sys.modules)"
    )
    arguments = [sys.executable, "-c", program, "hook", "--check=own:check"]
    output = subprocess.check_output(arguments, input=json.dumps(event).encode())
    assert json.loads(output)["decision"] == "block"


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
async def test_a_hook_with_nothing_to_score_lets_another_check_the_revision(tmp_path):
    session = Claude(tmp_path)
    session.ask("<task-notification>It has ended.</task-notification>")
    async with ReviewHook(scoring(90)) as scorer, ReviewHook(checks=[lambda _: "No."]) as checker:
        for draft in ("Done.", "Fixed."):
            event = session.say(draft)
            _, output = await asyncio.gather(scorer(event), checker(event))
            session.block(output["reason"])
    assert [row.decision for row in read_history()] == ["steer", "steer"]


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
