"""What the policy costs a stream that is not a refusal: python -m benchmarks.policy"""

import asyncio
import gc
import json
import os
import random
import re
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import openai

import dsh_policy
from tests.policy.dialects import BODIES, PATHS, pieces, stream

URL = "http://model.test"
TOKEN_S = 1 / 50
NO_RETRY = dsh_policy.Settings(retry=dsh_policy.Retry(max_retries=0))


class Ready:
    """An async stream that, like an SDK's, is not a generator."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[Any]:
        for chunk in self._chunks:
            yield chunk


def fastest(rounds: int, *rivals: Callable[[], object]) -> list[float]:
    """The least CPU seconds of each rival, all threads counted, taking turns."""
    best = [float("inf")] * len(rivals)
    for _ in range(rounds):
        for index, rival in random.sample(list(enumerate(rivals)), len(rivals)):
            gc.collect()
            started = time.process_time()
            rival()
            best[index] = min(best[index], time.process_time() - started)
    return best


def upstream(chunks: list[bytes], *, is_async: bool, guarded: bool) -> Any:
    def reply(_: httpx2.Request) -> httpx2.Response:
        content = aiter(Ready(chunks)) if is_async else iter(chunks)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)

    inner = httpx2.MockTransport(reply)
    client = httpx2.AsyncClient if is_async else httpx2.Client
    return client(transport=dsh_policy.transport(inner) if guarded else inner)


def drain(chunks: Iterable[object]) -> None:
    for _ in chunks:
        pass


async def adrain(chunks: Any) -> None:
    async for _ in chunks:
        pass


def each_chunk(run: Callable[[Any], Any]) -> None:
    count = 200_000
    words, events = ["word "] * count, stream("chat", "The ")[1:2] * count

    def over_http(*, is_async: bool, guarded: bool) -> Callable[[], object]:
        client = upstream(events, is_async=is_async, guarded=guarded)
        request = client.build_request("POST", URL + PATHS["chat"], json=BODIES["chat"])
        if is_async:
            return lambda: run(adrain(run(client.send(request, stream=True)).aiter_raw()))
        return lambda: drain(client.send(request, stream=True).iter_raw())

    def over_words(make: Callable[[], Any]) -> tuple[Callable[[], object], ...]:
        if isinstance(make(), Iterable):
            return lambda: drain(make()), lambda: drain(dsh_policy.guard(make))
        return lambda: run(adrain(make())), lambda: run(adrain(dsh_policy.aguard(make)))

    print("Microseconds added to each chunk after the release")
    for name, rivals in {
        "transport, sync": [over_http(is_async=False, guarded=g) for g in (False, True)],
        "transport, async": [over_http(is_async=True, guarded=g) for g in (False, True)],
        "guard": over_words(lambda: words),
        "guard, a generator": over_words(lambda: (word for word in words)),
        "aguard": over_words(lambda: Ready(words)),
        "aguard, a generator": over_words(lambda: aiter(Ready(words))),
    }.items():
        bare, guarded = fastest(7, *rivals)
        print(f"  {name:22}{(guarded - bare) / count * 1e6:6.2f}")


def through_the_sdk(run: Callable[[Any], object]) -> None:
    def reader(chunks: list[bytes], way: str, *, is_async: bool) -> Callable[[], object]:
        http = upstream(chunks, is_async=is_async, guarded=way == "transport")
        sdk = openai.AsyncOpenAI if is_async else openai.OpenAI
        client = sdk(base_url=f"{URL}/v1", api_key="k", http_client=http)
        start: Any = partial(client.chat.completions.create, **BODIES["chat"], stream=True)
        if is_async:
            return lambda: run(adrain(dsh_policy.aguard(start) if way == "guard" else run(start())))
        return lambda: drain(dsh_policy.guard(start) if way == "guard" else start())

    print("CPU through the openai SDK:        bare ms  transport      guard")
    for name, chunks in {
        "2,000 chunks": stream("chat", "The " * 2000),
        "the same, hedged": stream("chat", "I understand " + "the " * 1997),
        "half reasoning": stream("chat", "The " * 1000, thought="Hmm " * 1000),
        "20 chunks": stream("chat", "The " * 20),
    }.items():
        for is_async in (False, True):
            ways = ("bare", "transport", "guard")
            bare, *others = fastest(25, *(reader(chunks, way, is_async=is_async) for way in ways))
            added = "".join(f"{(other / bare - 1) * 100:+10.1f}%" for other in others)
            print(f"  {name + (', async' if is_async else ', sync'):30}{bare * 1000:10.1f}{added}")


async def first_token_ms(text: str, hold: Callable[[str], bool] | None, delay_s: float) -> float:
    """From the source's first token to the caller's. With no `hold`, the policy decides."""
    await asyncio.sleep(delay_s)

    async def tokens() -> AsyncIterator[str]:
        for number, token in enumerate(pieces(text, 4 if text[:20].isascii() else 2)):
            await asyncio.sleep(started + number * TOKEN_S - time.perf_counter())
            yield token

    started, head = time.perf_counter(), ""
    chunks: Any = tokens() if hold else dsh_policy.aguard(tokens, settings=NO_RETRY)
    async for token in chunks:
        if not hold or not hold(head := head + token):
            break
    waited_s = time.perf_counter() - started
    await chunks.aclose()
    return waited_s * 1000


async def first_token(data: Path) -> None:
    lines = (data / "refusals/heads.jsonl").read_text(encoding="utf-8").splitlines()
    answers = [row for row in map(json.loads, lines) if not row["refusal"]]
    print("Milliseconds added to the first token at 50 a second: median, mean, 95th percentile")
    for language in ("en", "zh"):
        texts = [row["text"] for row in answers if row["lang"].startswith(language)]
        for name, hold in {
            "the policy": None,
            "a first sentence": lambda head: not re.search(r"[.!?]\s|[。！？\n]", head),
            "200 characters": lambda head: len(head) < 200,
        }.items():
            waits = await asyncio.gather(
                *(first_token_ms(text, hold, n / 400) for n, text in enumerate(texts))
            )
            tail = statistics.quantiles(waits, n=20)[-1]
            figures = f"{statistics.median(waits):7.0f}{statistics.mean(waits):7.0f}{tail:7.0f}"
            print(f"  {language}, {name:20}{figures}")


def main() -> None:
    with tempfile.TemporaryDirectory() as home, asyncio.Runner() as runner:
        os.environ["DSH_HOME"] = home
        run = runner.get_loop().run_until_complete
        each_chunk(run)
        through_the_sdk(run)
        if data := os.environ.get("DSH_TEST_DATA"):
            run(first_token(Path(data)))
        else:
            print("Time to first token is skipped: DSH_TEST_DATA does not name the test data.")


if __name__ == "__main__":
    main()
