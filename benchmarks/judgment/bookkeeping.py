"""What the ledger and a quota add to a call."""

import os
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from dsh_judgment import Client
from dsh_judgment._accounts.quota import Limit
from dsh_judgment._accounts.quota.files import FileCounts
from dsh_support.terminal import print_table

ROUNDS = 41
CALLS = 100


def interleaved_us(actions):
    spent = {name: [] for name in actions}
    for _ in range(ROUNDS):
        for name, action in actions.items():
            started = time.process_time()
            for _ in range(CALLS):
                action()
            spent[name].append((time.process_time() - started) / CALLS * 1e6)
    return {name: median(rounds) for name, rounds in spent.items()}


def call_costs(url, load):
    def asker(ledger, **fields):
        connection = {"preset": "llama-cpp", "baseUrl": url, "transport": "fast", **fields}
        judge = Client({"connections": {"main": connection}, "ledger": {"enabled": ledger}})
        return lambda: judge.ask(load.state(), load.questions)

    return interleaved_us(
        {
            "a call, ledger off": asker(False),
            "a call, ledger on": asker(True),
            "a call, ledger and quota on": asker(True, quota={"callsPerHour": 10**9}),
        }
    )


def quota_costs(home):
    counts, actions = FileCounts(home / "quota"), {}
    now = time.time()
    for calls in (10, 100_000):
        limits = [Limit("connection", str(calls), 10**9, 10**12)]
        for call in range(calls):
            with patch("time.time", lambda at=now - 3000 * (1 - call / calls): at):
                counts.admit(limits)
        actions[f"a quota check, from {calls:,} calls in the window"] = lambda x=limits: (
            counts.admit(x)
        )
    return interleaved_us(actions)


def report(url, load):
    home = Path(os.environ["DSH_HOME"])
    costs = call_costs(url, load) | quota_costs(home)
    print()
    print_table(["bookkeeping", "CPU µs"], [[name, f"{us:.1f}"] for name, us in costs.items()])
