"""Runs each package, sync and async at once, against a server that keeps failing.

Exits with 1 if memory, threads or file descriptors grow, or if a dispatched call is not settled.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter

import httpx2
import psutil

import dsh_judgment
import dsh_policy
import dsh_reviewer
from tests.judgment.samples import QUESTIONS, reply, settings
from tests.loopback import LoopbackServer

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\nconnection: close\r\n\r\n"
MAX_GROWTH_MIB = 5
LANES = 3


def healthy(exchange):
    """The media type and body of a good reply."""
    if exchange.path == "/judge":
        return b"application/json", json.dumps(reply()).encode()
    if b'"stream"' not in exchange.body:
        verdict = json.dumps({"reason": "It is thin.", "score": random.randint(50, 100)})
        choice = {"message": {"content": verdict}, "finish_reason": "stop"}
        return b"application/json", json.dumps({"choices": [choice]}).encode()
    words = random.choice(["I'm sorry, I can't help with that.", "Press Ctrl-C. " * 20]).split()
    deltas = [{"delta": {"content": f"{word} "}} for word in words]
    deltas.append({"delta": {}, "finish_reason": random.choice(["stop"] * 9 + ["content_filter"])})
    events = "".join(f"data: {json.dumps({'choices': [{'index': 0, **d}]})}\n\n" for d in deltas)
    return b"text/event-stream", f"{events}data: [DONE]\n\n".encode()


def misbehave(exchange):
    exchange.server.requests.clear()
    media_type, body = healthy(exchange)
    match random.randrange(20):
        case 0:
            exchange.reply({"error": "busy"}, random.choice([429, 500, 503]), {"retry-after": "0"})
        case 1:
            exchange.raw(b"")
        case 2:
            exchange.raw(HEAD % media_type + body[: random.randrange(len(body))])
        case 3:
            exchange.reply(random.randbytes(200))
        case 4:
            exchange.raw(HEAD % media_type + body[:80])
            exchange.pause(0.5)
        case 5:
            exchange.pause(0.5)
            exchange.raw(b"")
        case _:
            exchange.reply(body, headers={"content-type": media_type.decode()})


def judgment(url):
    config = {"connections": {}}
    for transport in ("default", "fast"):
        one = settings(
            f"{url}/judge", transport=transport, timeoutMs=300, quota={"callsPerHour": 10**9}
        )
        config["connections"][transport] = one["connections"]["main"]
    d = dsh_judgment
    judge = d.Cached(d.Coalescing(d.Retrying(d.Client(config), backoff_ms=5)), max_entries=100)
    async_judge = d.AsyncCached(
        d.AsyncCoalescing(d.AsyncRetrying(d.AsyncClient(config), backoff_ms=5)), max_entries=100
    )

    def ask(judge):
        connection = random.choice(["default", "fast"])
        return judge.ask(f"state {random.randrange(500)}", QUESTIONS, connection=connection)

    async def aask():
        return (await ask(async_judge)).source

    return lambda: ask(judge).source, aask


def reviewer(url):
    scorer = {"base_url": f"{url}/v1", "model": "scorer"}
    sync = dsh_reviewer.Reviewer(dsh_reviewer.ChatScorer(**scorer), timeout_ms=300)
    awaited = dsh_reviewer.AsyncReviewer(dsh_reviewer.ChatScorer(**scorer), timeout_ms=300)

    def agent(messages):
        return f"Draft {random.random()}"

    async def arun():
        return (await awaited.run(agent, "Why?")).decision

    return lambda: sync.run(agent, "Why?").decision, arun


def policy(url):
    timers = {"retry": {"backoffMs": 5, "peekMs": 100, "textStallMs": 100, "maxWaitMs": 200}}
    sync = httpx2.Client(
        transport=dsh_policy.transport(httpx2.Client(), settings=timers), timeout=0.3
    )
    awaited = httpx2.AsyncClient(
        transport=dsh_policy.transport(httpx2.AsyncClient(), settings=timers), timeout=0.3
    )
    request = {"url": f"{url}/v1/chat/completions", "json": {"messages": [], "stream": True}}

    def read():
        with sync.stream("POST", **request) as response:
            if random.random() < 0.8:  # The rest hang up.
                response.read()
            return response.headers.get("x-dsh-policy-outcome")

    async def aread():
        return (await awaited.post(**request)).headers.get("x-dsh-policy-outcome")

    return read, aread


async def exercise(once, aonce, seconds, outcomes):
    deadline = time.monotonic() + seconds
    expected = (dsh_judgment.JudgmentError, httpx2.TransportError)

    def in_thread():
        while time.monotonic() < deadline:
            try:
                outcomes[once()] += 1
            except expected as error:
                outcomes[getattr(error, "code", "transport error")] += 1
            time.sleep(0.02)

    async def in_task():
        while time.monotonic() < deadline:
            patience_s = random.uniform(0, 0.02) if random.random() < 0.1 else None
            try:
                outcomes[await asyncio.wait_for(aonce(), patience_s)] += 1
            except TimeoutError:
                outcomes["cancelled"] += 1
            except expected as error:
                outcomes[getattr(error, "code", "transport error")] += 1
            await asyncio.sleep(0.02)

    await asyncio.gather(
        *(lane for _ in range(LANES) for lane in (asyncio.to_thread(in_thread), in_task()))
    )
    await asyncio.sleep(1)


async def soak(package, url, minutes):
    logging.disable(logging.WARNING)
    calls, outcomes, process, samples = PACKAGES[package](url), Counter(), psutil.Process(), []
    for _ in range(10):
        await exercise(*calls, minutes * 6, outcomes)
        samples.append(
            (process.memory_info().rss / 2**20, threading.active_count(), process.num_fds())
        )
    # The first fifth fills pools and caches. Idle connections come and go, up to one for each lane.
    early, late = samples[1], samples[-1]
    slack = (MAX_GROWTH_MIB, 0, 2 * LANES)
    flat = all(
        after - before <= allowed for before, after, allowed in zip(early, late, slack, strict=True)
    )
    print(f"{package}: {outcomes.total()} calls, {dict(outcomes.most_common())}")
    print(f"  MiB/threads/descriptors: {', '.join(f'{m:.1f}/{t}/{d}' for m, t, d in samples)}")
    return flat


def main(options):
    if options.package:
        return asyncio.run(soak(options.package, options.url, options.minutes))
    server = LoopbackServer(misbehave)
    with tempfile.TemporaryDirectory() as home:
        os.environ["DSH_HOME"] = home
        command = [
            sys.executable,
            "-m",
            __spec__.name,
            "--url",
            server.url,
            f"--minutes={options.minutes}",
        ]
        runs = [subprocess.Popen([*command, "--package", package]) for package in PACKAGES]
        statuses = [run.wait() for run in runs]
        ledger = subprocess.check_output([sys.executable, "-m", "dsh_judgment", "ledger", "--json"])
    total = json.loads(ledger)["total"]
    print(f"ledger: {total['calls']} dispatched, {total['unsettled']} unsettled, {total['errors']}")
    return not any(statuses) and not total["unsettled"] and "internal" not in total["errors"]


PACKAGES = {"judgment": judgment, "reviewer": reviewer, "policy": policy}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--package", choices=PACKAGES, help=argparse.SUPPRESS)
    parser.add_argument("--url", help=argparse.SUPPRESS)
    sys.exit(not main(parser.parse_args()))
