"""A loopback server, in its own process, that answers `/SIZE/DELAY_MS/...` with a canned reply."""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager

from .workloads import SIZES, replies

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_HEAD = (
    b"HTTP/1.1 200 OK\r\ndate: Sat, 02 Jan 2027 12:00:00 GMT\r\nserver: benchmark\r\n"
    b"content-type: application/json\r\nx-typesafe-request-id: req_1\r\n"
    b"content-length: %d\r\n\r\n"
)


class _Canned(asyncio.Protocol):
    def __init__(self, responses):
        self._responses = responses
        self._head = b""
        self._missing = None

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if self._missing is None:
            self._head, blank_line, data = (self._head + data).partition(b"\r\n\r\n")
            if not blank_line:
                return
            self._missing = int(_LENGTH.search(self._head)[1])
        self._missing -= len(data)
        if self._missing == 0:
            _, size, delay_ms, *rest = self._head.split(b" ", 2)[1].decode().split("/")
            response = self._responses[size][rest[-1] == "decisions"]
            self._head, self._missing = b"", None
            if delay_ms == "0":
                self._transport.write(response)
            else:
                loop = asyncio.get_running_loop()
                loop.call_later(int(delay_ms) / 1000, self._transport.write, response)


async def _serve(seed):
    responses = {s: [_HEAD % len(body) + body for body in replies(s, seed)] for s in SIZES}
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Canned(responses), "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def running(seed):
    """Yields the server's URL. It stops when its standard input closes."""
    command = [sys.executable, "-m", __name__, str(seed)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
