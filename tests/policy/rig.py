"""Scripted upstreams. In a script a number is a pause in seconds, and an exception is raised."""

import asyncio
import itertools
import json
import select
import threading
import time
from dataclasses import dataclass, field

import dsh_policy
from tests.policy.dialects import BODIES, PATHS

SSE = {"content-type": "text/event-stream"}


@dataclass
class Reply:
    script: list
    status: int = 200
    headers: dict = field(default_factory=lambda: SSE)


def document(content, status=200):
    return Reply([json.dumps(content).encode()], status, {"content-type": "application/json"})


def quick(**retry):
    """Settings with no backoff, whose clocks cannot fire on a busy machine unless asked to."""
    slow = {"peekMs": 60_000, "textStallMs": 60_000, "maxWaitMs": 60_000}
    return {"retry": {"backoffMs": 0, **slow, **retry}}


def play(script):
    for step in script:
        if isinstance(step, Exception):
            raise step
        if isinstance(step, float):
            time.sleep(step)
        else:
            yield step


async def aplay(script):
    for step in script:
        if isinstance(step, Exception):
            raise step
        if isinstance(step, float):
            await asyncio.sleep(step)
        else:
            yield step


def in_turn(replies):
    """Each reply once, and then the last for ever."""
    return itertools.chain(replies, itertools.repeat(replies[-1]))


@dataclass
class Seen:
    requests: list = field(default_factory=list)
    decisions: list = field(default_factory=list)
    chunks: list = field(default_factory=list)
    response: object = None
    error: Exception | None = None

    @property
    def body(self):
        return b"".join(self.chunks)

    @property
    def decision(self):
        (decision,) = self.decisions
        return decision


class Rig:
    """Sends one request through the policy, with one library, sync or async."""

    def __init__(self, library, is_async):
        self.library, self.is_async = library, is_async

    def post(self, *replies, dialect="chat", body=None, path=None, headers=None, **options):
        seen, upcoming = Seen(), in_turn(replies)

        def handle(request):
            seen.requests.append(request)
            if isinstance(reply := next(upcoming), Exception):
                raise reply
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            content = (aplay if self.is_async else play)(reply.script)
            return self.library.Response(reply.status, headers=reply.headers, content=content)

        options = {"settings": quick(), "on_decision": seen.decisions.append, **options}
        transport = dsh_policy.transport(self.library.MockTransport(handle), **options)
        url = "http://model.test" + (path or PATHS[dialect])
        sent = {"json": body or BODIES[dialect], "headers": headers}

        async def read():
            client = self.library.AsyncClient(transport=transport)
            async with client, client.stream("POST", url, **sent) as seen.response:
                async for chunk in seen.response.aiter_raw():
                    seen.chunks.append(chunk)

        try:
            if self.is_async:
                asyncio.run(read())
            else:
                client = self.library.Client(transport=transport)
                with client, client.stream("POST", url, **sent) as seen.response:
                    for chunk in seen.response.iter_raw():
                        seen.chunks.append(chunk)
        except ConnectionError as error:
            seen.error = error
        return seen

    def guard(self, *scripts, **options):
        seen, upcoming = Seen(), in_turn(scripts)

        def start():
            seen.requests.append(None)
            if isinstance(script := next(upcoming), Exception):
                raise script
            return (aplay if self.is_async else play)(script)

        async def read():
            async for chunk in dsh_policy.aguard(start, **options):
                seen.chunks.append(chunk)

        options = {"settings": quick(), "on_decision": seen.decisions.append, **options}
        try:
            if self.is_async:
                asyncio.run(read())
            else:
                for chunk in dsh_policy.guard(start, **options):
                    seen.chunks.append(chunk)
        except ConnectionError as error:
            seen.error = error
        return seen


class Model:
    """A handler for a real loopback server. A pause ends early if the client hangs up."""

    def __init__(self, *replies):
        self._upcoming = in_turn(replies)
        self.paused = threading.Event()
        self.hung_up = threading.Event()

    def __call__(self, exchange):
        reply = next(self._upcoming)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        exchange.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            exchange.send_header(name, value)
        exchange.end_headers()
        for step in [*reply.script, b""]:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, float):
                self.paused.set()
                if select.select([exchange.connection], [], [], step)[0]:
                    self.hung_up.set()
                    raise ConnectionResetError
            else:
                exchange.wfile.write(b"%x\r\n%s\r\n" % (len(step), step))


def no_reader_is_left():
    deadline = time.monotonic() + 10
    while any(thread.name.startswith("dsh-policy") for thread in threading.enumerate()):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
