"""A whole run of `dsh-reviewer hook`, beside a Python that only imports httpx.

python -m benchmarks.hook [ROUNDS]
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.loopback import LoopbackServer
from tests.reviewer.hooks.sessions import Claude, Codex, Gemini, Session
from tests.reviewer.scripted import chat_reply, verdict

SIZES = (50, 500, 5_000)
BASELINE = "python -c 'import httpx'"
PROMPT, OUTPUT, REPLY = "How fast is light? " * 10, "c = 299792458\n" * 200, "Very quick. " * 80


def event_after(session: Session, messages: int) -> bytes:
    """Each turn has ten messages: a prompt, four tool calls with their results, and a reply."""
    session.lags = True
    for _ in range(messages // 10):
        session.ask(PROMPT)
        for _ in range(4):
            session.use_tool(OUTPUT)
        event = session.say(REPLY)
    session.flush()
    return json.dumps(event).encode()


def timed(command: list[str], given: bytes) -> tuple[float, float, bytes]:
    """CPU and wall milliseconds, and the output."""

    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu, wall = cpu_s(), time.perf_counter()
    output = subprocess.check_output(command, input=given)
    return (cpu_s() - cpu) * 1000, (time.perf_counter() - wall) * 1000, output


def main(folder: Path, base_url: str, rounds: int) -> None:
    program = [str(Path(sys.executable).with_name("dsh-reviewer")), "hook"]
    hook = [*program, "--model=m", f"--base-url={base_url}"]
    runs = {BASELINE: ([sys.executable, "-c", "import httpx"], b"")}
    for agent in (Claude, Codex, Gemini):
        for size in SIZES:
            event = event_after(session := agent(folder), size)
            megabytes = session.path.stat().st_size / 1e6
            runs[f"{agent.__name__}, {size:,} messages, {megabytes:.1f} MB"] = hook, event
    (folder / "checks.py").write_text("def fails(turn): return 'It fails.'")
    for checks in (["--run=exit 1"], ["--check=checks:fails", f"--import-from={folder}"]):
        name = f"Claude, 50 messages, only {checks[0].partition('=')[0]}"
        runs[name] = [*program, *checks], event_after(Claude(folder), 50)

    # An installed package has its bytecode, which a checkout may not.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    times = defaultdict(list)
    for number in range(rounds + 1):
        os.environ["DSH_HOME"] = str(folder / f"home-{number}")
        for name, (command, event) in runs.items():
            cpu, wall, output = timed(command, event)
            assert name == BASELINE or json.loads(output)["decision"] == "block", output
            if number:  # The first round compiles.
                times[name].append((cpu, wall))

    medians = {name: [*map(statistics.median, zip(*t, strict=True))] for name, t in times.items()}
    for name, (cpu, wall) in medians.items():
        print(f"{name:36} {cpu:6.0f} ms CPU {cpu / medians[BASELINE][0]:5.2f}x {wall:6.0f} ms wall")


if __name__ == "__main__":
    server = LoopbackServer(lambda exchange: exchange.reply(chat_reply(verdict(40))))
    with TemporaryDirectory() as temporary:
        main(Path(temporary), f"{server.url}/v1", int(sys.argv[1]) if sys.argv[1:] else 9)
    server.close()
