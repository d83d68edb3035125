"""`dsh-judgment batch` against rate limits, its speed and memory; and what each wrapper costs.

python -m benchmarks.bulk [rate] [speed] [memory] [wrappers] [coalescing]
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
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx

import dsh_judgment as dsh
from dsh_judgment.testing import AsyncFakeJudge, FakeJudge

FIRST_RELEASE = "03779db"
SHAPES = [
    # Rows, tens of bytes in each, questions, the output and the server's latency in seconds.
    (6000, 100, 1, "out.jsonl", 0.02),
    (6000, 10, 1, "out.csv", 0.02),
    (3000, 2000, 1, "out.jsonl", 0.02),
    (3000, 100, 30, "out.csv", 0.02),
    (2000, 100, 1, "out.jsonl", 0.3),
]
# Linux only. A child's `ru_maxrss` would start from its parent's.
MEASURED = """
import re, time
from dsh_judgment._cli import main
main(standalone_mode=False)
print(time.process_time(), re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def settings(url: str, **fields: str) -> dict[str, Any]:
    connection = {"protocol": "system-one", "baseUrl": url, "model": "jev-1.13.0"}
    return {"connections": {"main": connection | fields}}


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


def run_batch(
    url: str,
    rows: int,
    *,
    jams: int = 100,
    questions: int = 1,
    output: str = "out.jsonl",
    source: str = "",
    **fields: str,
) -> tuple[float, float, float]:
    """The whole command's wall time, start-up included, its CPU time and its peak KiB.

    `source` is the import path of another version.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "judgment.json").write_text(json.dumps(settings(url, **fields)))
        asked = {f"q{n}": dsh.noul(f"Does it break rule {n}?") for n in range(questions)}
        (folder / "questions.json").write_text(json.dumps(asked))
        with (folder / "in.csv").open("w") as file:
            file.write("id,text\n")
            file.writelines(f"{n},{'paper jam ' * jams}{n}\n" for n in range(rows))
        options = f"in.csv --questions questions.json --output {output} --config judgment.json"
        command = [sys.executable, "-c", MEASURED, "batch", *options.split(), "--column=text"]
        variables = os.environ | {"PYTHONPATH": source, "DSH_HOME": name}
        started = time.monotonic()
        ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
        took_s = time.monotonic() - started
        with (folder / output).open("rb") as lines:
            assert sum(b"0.25" in line for line in lines) == rows
    cpu_s, peak_kib = map(float, ran.stdout.split())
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


def speed(rounds: int = 3) -> None:
    """With no rate limit, in turn with the first release, which is taken from git."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "packages"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        earlier = os.pathsep.join(map(str, Path(folder).glob("packages/*/src")))
        print(f"Medians of {rounds} rounds, start-up included")
        for rows, jams, questions, output, latency_s in SHAPES:
            with server("none", 0, latency_s, "") as url:
                run = partial(run_batch, url, jams=jams, questions=questions, output=output)
                for source in (earlier, ""):  # This writes their bytecode.
                    run(1, source=source)
                pairs = [(run(rows, source=earlier), run(rows)) for _ in range(rounds)]
            print(
                f"{rows} rows of {jams * 10} bytes into {output}, questions: {questions}, "
                f"{latency_s * 1000:.0f} ms"
            )
            for name, runs in zip((FIRST_RELEASE, "now"), zip(*pairs, strict=True), strict=True):
                took_s, cpu_s, _ = map(median, zip(*runs, strict=True))
                print(f"  {name}: {rows / took_s:.0f} rows/s, {cpu_s / rows * 1e6:.0f} µs of CPU")
            print(f"  {median(old[0] / new[0] for old, new in pairs):.2f} times the rows a second")


def memory() -> None:
    """Through the fast transport, which shortens the run."""
    with server("none", 0, 0.02, "") as url:
        for rows in (10_000, 100_000):
            took_s, cpu_s, peak_kib = run_batch(
                url, rows, jams=10, output="out.csv", transport="fast"
            )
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
        # Commands start as installed ones do, from bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{home}/bytecode"
        parts = {part.__name__: part for part in (rate, speed, memory, wrappers, coalescing)}
        for part in sys.argv[1:] or parts:
            parts[part]()
