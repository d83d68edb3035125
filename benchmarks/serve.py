"""`dsh-judgment serve` beside `jevstiller serve` (Linux): python -m benchmarks.serve

Each forwards the same requests to one loopback stub, which answers at once. With `--soak 100000`,
ours alone takes that many requests and shows its memory.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import encode

from .judgment import server as stub
from .judgment.workloads import workload

SEED, TOKEN, MODEL = 21, "benchmark-token", "jev-1.13.0"
CALLERS = 32
WORK = workload("small", SEED)
QUESTIONS = json.loads(encode(check_questions(WORK.questions).checked))
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


def ours(upstream, folder, transport="default"):
    connection = {"protocol": "system-one", "model": MODEL, "transport": transport}
    connection |= {"baseUrl": f"{upstream}/v1/systemone", "timeoutMs": 120_000}
    settings = Path(folder, f"{transport}.json")
    settings.write_text(json.dumps({"connections": {"stub": connection}}))
    return [sys.executable, "-m", "dsh_judgment", "serve", "--config", settings, "--home", folder]


def peer(program, upstream, folder, *options):
    """On loopback alone, with no model to download, and never learning to answer by itself."""
    where = ["--host", "127.0.0.1", "--upstream", upstream, "--data-dir", folder]
    forwarding = ["--encoder", "hash", "--admit-after", str(10**9), "--log-level", "warning"]
    return [program, "serve", *where, *forwarding, *options]


@contextmanager
def running(command):
    """Yields the process's id and its port. It inherits no proxy and no settings."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    variables = kept | {"DSH_JUDGMENT_SERVE_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    line = [*command, "--port", str(port)]
    with subprocess.Popen(line, env=variables, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, f"{command} did not start"
                time.sleep(0.1)
            yield process.pid, port
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def load(port, requests):
    async def caller():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(requests // CALLERS):
            body = encode({"model": MODEL, "state": WORK.state(), "questions": QUESTIONS})
            writer.write(
                b"POST /v1/systemone HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer %s\r\n"
                b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
                % (TOKEN.encode(), len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(_LENGTH.search(head)[1]))
            assert json.loads(reply).get("answers", {}).keys() == QUESTIONS.keys(), (head, reply)
        writer.close()

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return requests // CALLERS * CALLERS


def cpu_s(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid):
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def timed(pid, port, requests):
    used, started = cpu_s(pid), time.perf_counter()
    sent = asyncio.run(load(port, requests))
    return sent / (time.perf_counter() - started), (cpu_s(pid) - used) / sent * 1000


def compare(commands, rounds, requests):
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(line)) for name, line in commands.items()}
        figures = {name: [] for name in servers}
        for _ in range(rounds + 1):
            for name, server in servers.items():
                figures[name].append(timed(*server, requests))
        print(f"{'':32}requests/s  CPU ms each  MiB")
        for name, (_warm_up, *measured) in figures.items():
            rate, cpu_ms = map(median, zip(*measured, strict=True))
            print(f"{name:32}{rate:10.0f}{cpu_ms:13.2f}{resident_mib(servers[name][0]):5.0f}")


def soak(command, requests):
    with running(command) as (pid, port):
        print("requests    MiB  open files")
        sent = 0
        while sent < requests:
            sent += asyncio.run(load(port, requests // 10 + CALLERS))
            files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
            print(f"{sent:8}{resident_mib(pid):7.1f}{files:12}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default="jevstiller", help="the peer's program")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=1024, help="in each round")
    parser.add_argument("--soak", type=int, metavar="REQUESTS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, stub.running(SEED) as origin:
        upstream = f"{origin}/small/0"
        if options.soak:
            return soak(ours(upstream, folder), options.soak)
        commands = {
            "ours": ours(upstream, folder),
            'ours, transport = "fast"': ours(upstream, folder, "fast"),
            "jevstiller": peer(options.peer, upstream, f"{folder}/routing"),
            "jevstiller, its routing off": peer(
                options.peer, upstream, f"{folder}/plain", "--max-questions", "0"
            ),
        }
        return compare(commands, options.rounds, options.requests)


if __name__ == "__main__":
    main()
