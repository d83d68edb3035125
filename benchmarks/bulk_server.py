"""A judge on loopback that admits so many requests a second. It prints its URL."""

import asyncio
import sys
import time
from collections import deque

from aiohttp import web

ANSWER = {"type": "noul", "noul": 0.25}
USAGE = {"input_tokens": 400, "output_tokens": 5}


class Limiter:
    """`bucket` holds a tenth of a second's requests; `fixed` and `sliding` count by the second."""

    def __init__(self, kind: str, rate: int) -> None:
        self.kind, self.rate = kind, rate
        self.tokens, self.filled_at = 0.0, 0.0
        self.admitted: deque[float] = deque()

    def admits(self, now: float) -> bool:
        if self.kind == "none":
            return True
        if self.kind == "bucket":
            self.tokens = min(self.tokens + (now - self.filled_at) * self.rate, self.rate / 10)
            self.filled_at = now
            admitted = self.tokens >= 1
            self.tokens -= admitted
            return admitted
        start = now - 1 if self.kind == "sliding" else int(now)
        while self.admitted and self.admitted[0] < start:
            self.admitted.popleft()
        if admitted := len(self.admitted) < self.rate:
            self.admitted.append(now)
        return admitted


async def serve(kind: str, rate: int, latency_s: float, retry_after: str) -> None:
    limiter = Limiter(kind, rate)
    counts: dict[str, float] = {"admitted": 0, "refused": 0, "bytes": 0}

    async def handle(request: web.BaseRequest) -> web.Response:
        if request.method == "GET":
            return web.json_response(counts)
        counts["bytes"] += len(await request.read())
        if not limiter.admits(time.monotonic()):
            counts["refused"] += 1
            headers = {"retry-after": retry_after} if retry_after else {}
            return web.Response(status=429, headers=headers)
        counts["admitted"] += 1
        counts["last"] = time.monotonic()
        counts.setdefault("first", counts["last"])
        await asyncio.sleep(latency_s)
        answers = dict.fromkeys((await request.json())["questions"], ANSWER)
        return web.json_response({"model": "jev-1.13.0", "answers": answers, "usage": USAGE})

    loop = asyncio.get_running_loop()
    server = await loop.create_server(web.Server(handle), "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]))
