"""What a page's filter costs the first time, on each refresh, on turning a page, and in memory.

python -m benchmarks.pages [ROWS]
"""

import asyncio
import os
import re
import sys
import tempfile
import time
import tracemalloc
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path

import httpx

from dsh_judgment._tools.console.app import console_app
from dsh_reviewer import create_app
from dsh_support.loopback import Token
from dsh_support.terminal import print_table

from .accounts import record_turns, with_spread_times

REFRESHES = 20
APPENDED = 10
FILTERS = {
    "judgment-ledger": ("ledger?period=all", "ledger?minLatencyMs=1000", "ledger?text=r-42"),
    "answer-reviewer-history": ("turns?", "turns?decision=steer", "turns?attribution=customer-42"),
}


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


async def measure(http, path):
    """The reply, its CPU milliseconds, and the KiB that the process read meanwhile."""
    read, started = bytes_read(), time.process_time()
    reply = (await http.get(f"/api/{path}")).raise_for_status().json()
    return reply, (time.process_time() - started) * 1000, (bytes_read() - read) / 1024


async def memory_kept(http, path):
    """MiB, for a twin of the filter, since tracing would slow the one that is timed."""
    tracemalloc.start()
    await measure(http, f"{path}&until={datetime.now(UTC).date()}")
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept / 2**20


async def try_filter(http, path, day, lines):
    reply, *first = await measure(http, path)
    refreshes = []
    for _ in range(REFRESHES):
        with day.open("a") as file:
            file.writelines(islice(lines, APPENDED))
        refreshes.append((await measure(http, path))[1:])
    _, *oldest = await measure(http, f"{path}&before={reply['pages']['oldest'] or ''}")
    costs = (first, sorted(refreshes)[REFRESHES // 2], oldest)
    cells = (f"{ms:,.0f} ms, {kib:,.0f} KiB" for ms, kib in costs)
    return [path, f"{reply['found']:,}", *cells, f"{await memory_kept(http, path):.1f} MiB"]


async def try_pages(home, rows, lots):
    token, table = Token(), []
    apps = console_app(home / "judgment.toml", home, token), create_app()
    for app, (folder, paths) in zip(apps, FILTERS.items(), strict=True):
        (day,) = (home / folder).iterdir()
        lines = cycle([with_spread_times(each, lots) for each in day.read_text().splitlines(True)])
        with day.open("w") as file:
            file.writelines(islice(lines, rows))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://127.0.0.1",
            headers={"authorization": f"Bearer {token.value}"},
        ) as http:
            table += [await try_filter(http, path, day, lines) for path in paths]
    return table


def main(rows=100_000):
    with tempfile.TemporaryDirectory() as home:
        os.environ["DSH_HOME"] = home
        table = asyncio.run(try_pages(Path(home), rows, record_turns()))
    print_table(["filter", "found", "first time", "refresh", "oldest page", "memory"], table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
