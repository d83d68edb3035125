"""`command`: its folder, its finding, and the end of its processes."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dsh_reviewer import AsyncReviewer, Reviewer, ToolResult, Turn, command

EDITED = [ToolResult(name="edit", output="Done.")]
# It starts a child, which leaves the process group, and each writes its id to a file.
TREE = """\
import os, subprocess, sys, time
if len(sys.argv) == 1:
    subprocess.Popen([sys.executable, __file__, "child"], start_new_session=LEAVES)
open(f"{os.getpid()}.pid", "w").close()
time.sleep(99)
"""


def turn(results=EDITED, **fields):
    fields |= {"prompts": ["Fix it."], "reply": "Done.", "tool_results": results}
    return Turn(session_id="s", turn=1, **fields)


def python(source):
    Path("script.py").write_text(source, encoding="utf-8")
    return f'"{sys.executable}" script.py'


def review(check, **fields):
    with Reviewer(checks=[check]) as reviewer:
        return reviewer.review(turn(**fields))


def started():
    return [int(path.stem) for path in Path().glob("*.pid")]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(is_true):
    deadline = time.monotonic() + 40
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_all_end():
    wait_until(lambda: not any(map(is_alive, started())))


def test_status_0_passes_and_the_input_is_empty():
    assert (
        review(command(python("import sys; sys.stdin.read(); print('FAILED')"))).decision == "pass"
    )


@pytest.mark.parametrize("results", [[], [ToolResult(name="read", output="", read_only=True)]])
def test_it_is_skipped_if_nothing_was_changed(results):
    assert review(command("exit 1"), results=results).decision == "skipped"


def test_the_finding_is_the_end_of_both_streams_without_colours():
    source = (
        "import os\nfor _ in range(300): os.write(1, b'x' * 100_000)\n"
        "os.write(1, '\\x1b[31mé\\x1b[0m\\r\\n'.encode()); os.write(2, b'\\xff end'); os._exit(3)"
    )
    done = review(command(python(source)))
    assert (done.decision, len(done.reason)) == ("steer", 4_000)
    assert "failed with exit status 3" in done.reason
    assert done.reason.endswith("xxé\n\ufffd end")


def test_it_runs_in_the_agents_folder_unless_told_otherwise(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    line = f'"{sys.executable}" -c "import os; exit(os.getcwd())"'
    for cwd, folder in [(None, "a"), ("b", "a/b"), (tmp_path, "")]:
        finding = command(line, cwd)(turn(cwd=str(tmp_path / "a")))
        assert finding.endswith(str(tmp_path / folder))


def test_a_missing_folder_lets_the_answer_stand():
    done = review(command("exit 1", "nowhere"))
    assert (done.error, done.answer, "nowhere" in done.reason) == ("check-error", "Done.", True)


def test_a_variables_value_is_not_in_the_checks_name():
    assert "sk-1" not in repr(review(command("exit 1; API_KEY='sk-1 2' pytest")))


@pytest.mark.parametrize(
    "arguments", [[""], [["pytest"]], ["a", None, 0], ["a", None, float("nan")]], ids=str
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="command"):
        command(*arguments)


def test_a_timeout_ends_every_process(monkeypatch):
    # The time is up as soon as both have started, however slow the machine is.
    monotonic = time.monotonic
    clock = type("Clock", (), {"monotonic": lambda: monotonic() + 100 * (len(started()) == 2)})
    monkeypatch.setattr("dsh_reviewer._checks.processes.time", clock)
    done = review(command(python(f"LEAVES = True\n{TREE}"), timeout_s=50))
    assert (done.error, done.answer, len(started())) == ("timeout", "Done.", 2)
    assert_all_end()


@pytest.mark.anyio
async def test_cancelling_ends_every_process():
    async with AsyncReviewer(checks=[command(python(f"LEAVES = True\n{TREE}"))]) as reviewer:
        task = asyncio.create_task(reviewer.review(turn()))
        await asyncio.to_thread(wait_until, lambda: len(started()) == 2)
        task.cancel()
        await asyncio.wait([task])
    assert_all_end()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups")
def test_a_process_that_is_left_behind_is_ended():
    line = python(f"LEAVES = False\n{TREE}") + " & until ls *.pid; do sleep 0.05; done"
    assert review(command(line)).decision == "pass"
    assert_all_end()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups")
def test_killing_the_host_ends_every_process():
    source = (
        "import sys; from dsh_reviewer import *; edit = ToolResult(name='edit', output='');"
        "turn = Turn(session_id='', turn=1, prompts=[], reply='', tool_results=[edit]);"
        "command(sys.argv[1])(turn)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", source, python(f"LEAVES = False\n{TREE}")]
    ) as host:
        wait_until(lambda: len(started()) == 2)
        host.kill()
    assert_all_end()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("pytest -q tests/auth && ruff check", "pytest -q tests/auth && ruff check"),
        ("deploy --token=sk-1 --dry-run", "deploy --token=... --dry-run"),
        ("deploy --api-key 'sk-1 2'", "deploy --api-key ..."),
        ("curl -H 'Authorization: Bearer sk-1' x", "curl -H 'Authorization: Bearer ... x"),
        ("psql postgres://me:sk-1@db/app", "psql postgres://me:..."),
    ],
)
def test_a_commands_name_hides_whatever_may_be_a_key(line, name):
    assert command(line).name == name
