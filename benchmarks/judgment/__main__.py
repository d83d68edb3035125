"""Runs the contenders in turn, round after round, and reports the median round."""

import argparse
import asyncio
import gc
import os
import platform
import subprocess
import sys
import tempfile
import time
import tracemalloc
from statistics import median, quantiles

from dsh_support.terminal import print_table

from . import bookkeeping, forms
from .contenders import ASYNC, SYNC
from .server import running
from .workloads import SIZES, workload

CALLS_A_ROUND = {"small": 200, "medium": 80, "large": 12, "records": 12, "wordy-records": 12}
IN_FLIGHT = 512
PEER = "typesafe-sdk"


async def one_at_a_time(ask, states, is_async):
    latencies = []
    for state in states:
        started = time.perf_counter()
        outcome = ask(state)
        if is_async:
            await outcome
        latencies.append(time.perf_counter() - started)
    return latencies


async def all_in_flight(ask, states, is_async):
    states = iter(states)
    lanes = await asyncio.gather(*(one_at_a_time(ask, states, True) for _ in range(IN_FLIGHT)))
    return [latency for lane in lanes for latency in lane]


async def race(title, url, load, is_async, calls, rounds, run=one_at_a_time):
    contenders = ASYNC if is_async else SYNC
    clients = {name: make(url, load.questions, is_async) for name, make in contenders.items()}
    rounds_of = {name: [] for name in clients}
    peak_kib = {}
    for _ in range(rounds + 1):
        for name, (ask, _) in clients.items():
            states = [load.state() for _ in range(calls)]
            gc.collect()
            wall, cpu = time.perf_counter(), time.process_time()
            latencies = await run(ask, states, is_async)
            spent = (time.process_time() - cpu, time.perf_counter() - wall, latencies)
            rounds_of[name].append(spent)
    for name, (ask, close) in clients.items():
        states = [load.state() for _ in range(IN_FLIGHT if run is all_in_flight else 1)]
        tracemalloc.start()
        await run(ask, states, is_async)
        peak_kib[name] = tracemalloc.get_traced_memory()[1] // 1024
        tracemalloc.stop()
        closing = close()
        if is_async:
            await closing
    figures = {name: summarise(measured[1:], calls) for name, measured in rounds_of.items()}
    peer_cpu_us, peer_rate, _ = figures[PEER]
    print(f"\n{title}")
    print_table(
        ["client", "CPU µs", f"x {PEER}", "calls/s", f"x {PEER}", "p99 ms", "peak KiB"],
        [
            [
                name,
                f"{cpu_us:.0f}",
                f"{peer_cpu_us / cpu_us:.2f}",
                f"{rate:.0f}",
                f"{rate / peer_rate:.2f}",
                f"{p99_ms:.2f}",
                peak_kib[name],
            ]
            for name, (cpu_us, rate, p99_ms) in figures.items()
        ],
    )


def summarise(rounds, calls):
    cpu_s, wall_s, latencies = zip(*rounds, strict=True)
    p99_s = quantiles((each for group in latencies for each in group), n=100, method="inclusive")[
        98
    ]
    return median(cpu_s) / calls * 1e6, calls / median(wall_s), p99_s * 1e3


def imports(rounds):
    timed = "import time; t = time.process_time(); import {}; print(time.process_time() - t)"
    times = {module: [] for module in ("typesafe_sdk", "dsh_judgment", "openai")}
    # As an installed package is imported: from bytecode, which the first round writes.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = f"{os.environ['DSH_HOME']}/bytecode"
    for _ in range(rounds):
        for module, taken in times.items():
            taken.append(
                float(subprocess.check_output([sys.executable, "-c", timed.format(module)]))
            )
    print()
    print_table(["import", "CPU ms"], [[m, f"{median(t) * 1e3:.0f}"] for m, t in times.items()])


async def main(url, options):
    for mode in ("sync", "async"):
        for size in options.sizes if mode in options.parts else ():
            load = workload(size, options.seed, options.structured)
            calls = CALLS_A_ROUND[size]
            await race(
                f"{mode}, {size}", f"{url}/{size}/0", load, mode == "async", calls, options.rounds
            )
    if "flight" in options.parts:
        title = f"async, small, {IN_FLIGHT} in flight, 50 ms server"
        load = workload("small", options.seed, options.structured)
        await race(title, f"{url}/small/50", load, True, IN_FLIGHT * 6, 3, all_in_flight)
    if "imports" in options.parts:
        imports(options.rounds)
    if "forms" in options.parts:
        forms.report(f"{url}/small/0/v1/systemone", workload("small", options.seed))
    if "bookkeeping" in options.parts:
        bookkeeping.report(f"{url}/small/0/v1/systemone", workload("small", options.seed))


PARTS = ["sync", "async", "flight", "imports", "forms", "bookkeeping"]
parser = argparse.ArgumentParser(prog="python -m benchmarks.judgment", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
parser.add_argument("--rounds", type=int, default=15)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--structured", action="store_true", help="JSON states in place of text")
arguments = parser.parse_args()
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
with tempfile.TemporaryDirectory() as home, running(arguments.seed) as address:
    os.environ["DSH_HOME"] = home
    asyncio.run(main(address, arguments))
