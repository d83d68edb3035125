"""How fast each report reads its records, and in how much memory.

python -m benchmarks.accounts [ROWS]
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import dsh_policy
from dsh_judgment import Client, attributed, noul
from dsh_judgment.testing import FakeServer
from dsh_reviewer import Completion, FunctionScorer, Reviewer
from dsh_support.terminal import print_table

TURNS = 1000
RUNS = 3
REPORTS = {
    "judgment-ledger": ("dsh_judgment", "ledger"),
    "answer-reviewer-history": ("dsh_reviewer", "report"),
    "policy-decisions": ("dsh_policy", "report"),
}
# The kernel's own count of a child's peak includes its parent's memory at the fork.
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


def record_turns():
    """Real rows for 100 customers. A quarter of drafts fail, and a tenth of attempts refuse."""
    lots = random.Random(1)

    def score(_messages):
        verdict = {
            "reason": "It answers the question, but leaves out the units and names no source.",
            "score": lots.randint(74, 100),
        }
        return Completion(json.dumps(verdict), lots.randint(400, 4000), 40, lots.random() / 100)

    def attempt():
        return ["I can't help with that." if lots.random() < 0.1 else f"It is {lots.random()}."]

    def agent(_messages):
        return "".join(dsh_policy.guard(attempt, settings={"retry": {"backoffMs": 0}}))

    with FakeServer() as server, Reviewer(FunctionScorer(score)) as reviewer:
        judge = Client.preset("llama-cpp", base_url=server.url("system-one"))
        for _ in range(TURNS):
            with attributed({"customer": f"customer-{lots.randrange(100)}"}):
                judge.ask("How fast is light?", {"safe": noul("Is it harmless?")})
                reviewer.run(agent, "How fast is light?")
    return lots


def with_spread_times(line, lots):
    """Loopback takes a millisecond, while real times fill a report's histogram."""
    time = f"{lots.lognormvariate(5.5, 0.8):.3f}"
    return re.sub(r'("(?:latency|held)Ms":)[\d.]+', lambda key: key[1] + time, line)


def measure(package, *arguments):
    """The least CPU seconds of some runs, start-up included, and the peak in MiB."""
    command = [sys.executable, "-c", f"{PEAK}; from {package}._cli import main; main()", *arguments]
    seconds = []
    for _ in range(RUNS):
        before = os.times()
        printed = subprocess.check_output(command, text=True)
        seconds.append(sum(os.times()[2:4]) - sum(before[2:4]))
    return f"{min(seconds):.2f}", int(re.search(r"VmHWM:\s+(\d+)", printed)[1]) >> 10


def main(most=1_000_000):
    table = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["DSH_HOME"] = home
        lots = record_turns()
        for folder, (package, command) in REPORTS.items():
            (day,) = (Path(home) / folder).iterdir()
            lines = [with_spread_times(each, lots) for each in day.read_text().splitlines(True)]
            for rows in (most // 100, most):
                with day.open("w") as file:
                    file.writelines(islice(cycle(lines), rows))
                figures = measure(package, command, "--by", "attribution.customer")
                table.append([f"{package} {command}", f"{rows:,}", *figures])
            day.unlink()
    print_table(["report", "rows", "CPU s", "peak MiB"], table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
