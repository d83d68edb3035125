"""`dsh-judgment batch` against rate limits, and its memory; and what each wrapper costs.

python -m benchmarks.bulk [rate] [memory] [wrappers] [coalescing]
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

import dsh_judgment as dsh
from dsh_judgment.testing import AsyncFakeJudge, FakeJudge

QUESTIONS = {"urgent": dsh.noul("Must somebody act today?")}
# Linux only. A child's `ru_maxrss` would start from its parent's.
MEASURED = """
import re, time
from dsh_judgment._cli import main
main(standalone_mode=False)
print(time.process_time(), re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def settings(url: str) -> dict[str, Any]:
    connection = {"protocol": "system-one", "baseUrl": url, "model": "jev-1.13.0"}
    return {"connections": {"main": connection}}


@contextmanager
def server(kind: str, rate: int, latency_s: float, retry_after: str) -> Iterator[str]:
    arguments = [kind, str(rate), str(latency_s), retry_after]
    command = [sys.executable, "-m", "benchmarks.bulk_server", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def run_batch(url: str, rows: int) -> tuple[float, float, float]:
    """The whole command's wall time, start-up included, its CPU time and its peak KiB."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "judgment.json").write_text(json.dumps(settings(url)))
        (folder / "questions.json").write_text(json.dumps(QUESTIONS))
        with (folder / "in.jsonl").open("w") as file:
            file.writelines(f'{{"id": {n}, "text": "{"paper jam " * 100}"}}\n' for n in range(rows))
        options = "in.jsonl --questions questions.json --output out.jsonl --config judgment.json"
        started = time.monotonic()
        command = [sys.executable, "-c", MEASURED, "batch", *options.split()]
        printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        took_s = time.monotonic() - started
        with (folder / "out.jsonl").open() as file:
            assert sum("answers" in json.loads(line) for line in file) == rows
    cpu_s, peak_kib = map(float, printed.split())
    return took_s, cpu_s, peak_kib


def rate(rows: int = 6000) -> None:
    print(f"{rows} rows against 200 requests a second")
    for kind, latency_s, retry_after in [
        ("bucket", 0.02, ""),
        ("bucket", 0.3, "1"),
        ("fixed", 0.02, "1"),
        ("sliding", 0.3, ""),
    ]:
        with server(kind, 200, latency_s, retry_after) as url:
            took_s, *_ = run_batch(url, rows)
            counts = httpx.get(url, trust_env=False).json()
        print(
            f"  {kind}, {latency_s * 1000:.0f} ms, Retry-After {retry_after or 'none'}: "
            f"{rows / (counts['last'] - counts['first']):.0f} rows/s at the server, "
            f"{rows / took_s:.0f} with start-up, {counts['refused']} requests refused"
        )


def memory() -> None:
    with server("none", 0, 0.02, "") as url:
        for rows in (10_000, 100_000):
            took_s, cpu_s, peak_kib = run_batch(url, rows)
            cpu_us = cpu_s / rows * 1e6
            print(
                f"{rows} rows: {peak_kib / 1024:.1f} MiB at most, {cpu_us:.0f} µs of CPU a "
                f"row, {rows / took_s:.0f} rows/s"
            )


def wrappers() -> None:
    time_wrappers(1, 100, calls=300)
    time_wrappers(67, 10_000, calls=10)


def time_wrappers(triples: int, jams: int, calls: int, rounds: int = 7) -> None:
    """CPU a call over the fake judge, which sends nothing: the best of interleaved rounds."""
    questions: dict[str, Any] = {}
    for number in range(triples):
        questions[f"urgent{number}"] = dsh.noul("Must somebody act today?")
        questions[f"team{number}"] = dsh.choice("Who?", ["it", "facilities"])
        questions[f"mood{number}"] = dsh.score("How cross?", ["calm", "vexed", "livid"])
    text = "paper jam " * jams
    print(f"{len(questions)} questions about {len(text) // 1000} KB")

    async def timed(judge: Any, prefix: str | None, is_async: bool) -> float:
        started = time.process_time()
        for number in range(calls):
            asked = judge.ask(text if prefix is None else f"{prefix}{number}{text}", questions)
            if is_async:
                await asked
        return (time.process_time() - started) / calls * 1e6

    async def compare(prefix: str, fake: Any, folder: str) -> None:
        retrying, cached = getattr(dsh, f"{prefix}Retrying"), getattr(dsh, f"{prefix}Cached")
        memory, disk = cached(fake()), cached(fake(), folder=folder)
        rivals = {"the fake alone": fake(), "Retrying": retrying(fake())}
        rivals |= {"memory miss": memory, "memory hit": memory, "disk miss": disk, "disk hit": disk}
        best = dict.fromkeys(rivals, float("inf"))
        for turn in range(rounds):
            for name, judge in rivals.items():
                fresh = None if "hit" in name else f"{prefix}{turn}:"
                best[name] = min(best[name], await timed(judge, fresh, bool(prefix)))
        print(f"  {prefix or 'Sync'}, µs: " + ", ".join(f"{k} {v:.0f}" for k, v in best.items()))

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare("", FakeJudge, folder))
        asyncio.run(compare("Async", AsyncFakeJudge, folder))


def coalescing() -> None:
    """Sixteen threads, each with one question about the same 12 KB, at the default window."""

    def ask(judge: Any, number: int) -> None:
        start.wait()
        judge.ask("paper jam " * 1200, {f"q{number}": dsh.noul(f"Does it break rule {number}?")})

    start = threading.Barrier(16)
    for name, wrap in (("alone", lambda judge: judge), ("Coalescing", dsh.Coalescing)):
        with (
            server("none", 0, 0.02, "") as url,
            wrap(dsh.Client(settings(url))) as judge,
            ThreadPoolExecutor(16) as pool,
        ):
            list(pool.map(ask, [judge] * 16, range(16)))
            counts = httpx.get(url, trust_env=False).json()
        print(f"{name}: {counts['admitted']} requests, {counts['bytes']} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["DSH_HOME"] = home
        parts = {"rate": rate, "memory": memory, "wrappers": wrappers, "coalescing": coalescing}
        for part in sys.argv[1:] or parts:
            parts[part]()
