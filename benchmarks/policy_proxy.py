"""The proxy's memory under 200 streams at once (Linux): python -m benchmarks.policy_proxy"""

import asyncio
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from tests.policy.dialects import BODIES, PATHS, stream

STREAMS = 200
ROLE, WORD, *ENDING = stream("chat", "The ")


class Upstream:
    """Sends no stream's second word until all are open, so that they really overlap."""

    words = 0

    def __init__(self) -> None:
        self._all_open = asyncio.Barrier(STREAMS)

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"]}")
        writer.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + ROLE + WORD)
        await self._all_open.wait()
        for _ in range(self.words // 10):
            writer.write(WORD * 10)
            await writer.drain()
            await asyncio.sleep(0.005)
        writer.writelines(ENDING)
        writer.close()


async def read_stream(port: int) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps(BODIES["chat"])
    head = f"POST {PATHS['chat']} HTTP/1.0\r\nhost: localhost\r\ncontent-length: {len(body)}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    size, tail = 0, b""
    while data := await reader.read(2**16):
        size, tail = size + len(data), (tail + data)[-40:]
    writer.close()
    assert b"[DONE]" in tail, tail
    return size


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


async def main(home: str) -> None:
    upstream = Upstream()
    async with await asyncio.start_server(upstream, "127.0.0.1", 0, backlog=STREAMS) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        proxy = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "from dsh_policy._cli import main; main()"),
            *("proxy", "--upstream", url, "--port", "0", "--home", home),
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            assert proxy.stdout
            port = int(re.findall(rb":(\d+) to", await proxy.stdout.readline())[0])
            print("chunks a stream  MiB relayed  peak MiB  open files after")
            for upstream.words in (100, 100, 2000, 10_000, 30_000):
                sizes = await asyncio.gather(*(read_stream(port) for _ in range(STREAMS)))
                await asyncio.sleep(0.2)
                files = len(os.listdir(f"/proc/{proxy.pid}/fd"))  # noqa: PTH208
                relayed = sum(sizes) / 2**20
                print(f"{upstream.words:15}{relayed:13.0f}{peak_mib(proxy.pid):10.1f}{files:18}")
        finally:
            proxy.terminate()
            await proxy.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
