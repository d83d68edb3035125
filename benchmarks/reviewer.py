"""CPU time of one review, from a host's messages to the history row: python -m benchmarks.reviewer

The model is a loopback server in another process, whose time is not counted. The peer is timed
too where `deepagents` and `langchain-openai` are installed. A second table gives the time that a
background review adds to a turn; the argument `background` prints that one alone. The argument
`checks` times a reviewer that has checks and no scorer.
"""

import asyncio
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, TypeAlias

from benchmarks import reviewer_background
from dsh_reviewer import AsyncReviewer, ChatScorer, FunctionScorer, Reviewer, Turn
from tests.loopback import Exchange, LoopbackServer

Messages: TypeAlias = list[dict[str, Any]]
Rival: TypeAlias = Callable[[Messages, int], None]
"""Reviews the same messages a number of times, and fails unless each passes."""

RUBRIC = "The reply is correct."
VERDICT = json.dumps({"reason": "It answers the question.", "score": 90})
PEER_VERDICT = json.dumps(
    {"result": "satisfied", "explanation": "Fine.", "criteria": [{"name": RUBRIC, "passed": True}]}
)
ENGLISH = [
    "the",
    "query",
    "reads",
    "each",
    "<b>row</b>",
    "so",
    "its",
    "score",
    '"cost"',
    "grows.\n",
]
CHINESE = ["查询", "会读取", "索引的", "每一行，", "所以", "延迟", "增加。\n"]
ROUNDS = 9
ROUND_S = 0.05


def conversation(length: int, words: list[str]) -> Messages:
    """Prompts of 80 words and replies of 300, with a tool call of 300 in every other turn."""
    choices = random.Random(length).choices

    def said(role: str, count: int, **fields: object) -> dict[str, Any]:
        return {"role": role, "content": " ".join(choices(words, k=count)), **fields}

    messages: Messages = []
    while len(messages) < length:
        messages.append(said("user", 80))
        if len(messages) % 6 == 1 and length - len(messages) >= 3:
            function = {"name": "search", "arguments": "{}"}
            call = {"id": f"call{len(messages)}", "type": "function", "function": function}
            messages.append(said("assistant", 0, tool_calls=[call]))
            messages.append(said("tool", 300, tool_call_id=call["id"]))
        messages.append(said("assistant", 300))
    return messages


def answer(exchange: Exchange) -> None:
    exchange.server.requests.clear()
    text = PEER_VERDICT if b"GraderResponse" in exchange.body else VERDICT
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    usage = {"prompt_tokens": 900, "completion_tokens": 20, "total_tokens": 920}
    exchange.reply({"id": "1", "model": "m", "choices": [choice], "usage": usage})


def serve(parent: Connection) -> None:
    parent.send(LoopbackServer(answer).url)
    threading.Event().wait()


def ours(reviewer: Reviewer) -> Rival:
    def review(messages: Messages, times: int) -> None:
        for _ in range(times):
            assert reviewer.review(Turn.from_messages(messages, session_id="s")).decision == "pass"

    return review


def ours_async(reviewer: AsyncReviewer, runner: asyncio.Runner) -> Rival:
    async def review(messages: Messages, times: int) -> None:
        for _ in range(times):
            turn = Turn.from_messages(messages, session_id="s")
            assert (await reviewer.review(turn)).decision == "pass"

    return lambda messages, times: runner.run(review(messages, times))


def peer(base_url: str) -> dict[str, Rival]:
    try:
        from deepagents import RubricMiddleware
        from langchain_core.messages import convert_to_messages
        from langchain_openai import ChatOpenAI
    except ImportError:
        return {}
    model = ChatOpenAI(base_url=base_url, model="gpt-4o", api_key="none", use_responses_api=False)
    middleware = RubricMiddleware(model=model)
    runtime = SimpleNamespace(context=None, stream_writer=lambda event: None)
    converted: dict[int, object] = {}

    def review(messages: Messages, times: int) -> None:
        # Its hosts hold LangChain messages already, so converting them is left to the warm-up.
        if len(converted) != 1 or id(messages) not in converted:
            converted.clear()
            converted[id(messages)] = convert_to_messages(messages)
        for _ in range(times):
            state = {"messages": converted[id(messages)], "rubric": RUBRIC}
            assert middleware.after_agent(state, runtime)["_rubric_status"] == "satisfied"

    return {"deepagents RubricMiddleware": review}


def measure(rivals: dict[str, Rival], messages: Messages) -> dict[str, float]:
    """Each rival's median CPU milliseconds a review, all threads counted, taking turns."""

    def seconds(rival: Rival, times: int) -> float:
        started = time.process_time()
        rival(messages, times)
        return (time.process_time() - started) / times

    for rival in rivals.values():
        rival(messages, 2)
    batch = {name: 1 + int(ROUND_S / seconds(rival, 3)) for name, rival in rivals.items()}
    rounds = [{name: seconds(rivals[name], batch[name]) for name in rivals} for _ in range(ROUNDS)]
    return {name: 1000 * statistics.median(each[name] for each in rounds) for name in rivals}


def report(base_url: str) -> None:
    async def model(messages: Messages) -> str:
        return VERDICT

    with tempfile.TemporaryDirectory() as home, asyncio.Runner() as runner:
        options: dict[str, Any] = {"home": home, "rubric": RUBRIC, "tool_evidence": True}
        chat = ChatScorer(base_url=base_url, model="m")
        rivals = {
            "Reviewer, FunctionScorer": ours(
                Reviewer(FunctionScorer(lambda _: VERDICT), **options)
            ),
            "AsyncReviewer, FunctionScorer": ours_async(
                AsyncReviewer(FunctionScorer(model), **options), runner
            ),
            "Reviewer, ChatScorer": ours(Reviewer(chat, **options)),
            "AsyncReviewer, ChatScorer": ours_async(AsyncReviewer(chat, **options), runner),
            **peer(base_url),
        }
        cases = {f"{length:,}": conversation(length, ENGLISH) for length in (2, 50, 2000)}
        cases["50, Chinese"] = conversation(50, CHINESE)
        columns = [measure(rivals, messages) for messages in cases.values()]
    print(f"{'CPU ms a review, by messages':32}" + "".join(f"{name:>13}" for name in cases))
    for name in rivals:
        print(f"{name:32}" + "".join(f"{column[name]:13.2f}" for column in columns))


def report_checks() -> None:
    """The checks do nothing, so all of the time is the reviewer's."""
    print(f"{'CPU ms a review, by checks':32}" + "".join(f"{count:13}" for count in (1, 3, 10)))
    with tempfile.TemporaryDirectory() as home, asyncio.Runner() as runner:
        columns = []
        for count in (1, 3, 10):
            options: dict[str, Any] = {"home": home, "checks": [lambda turn: None] * count}
            rivals = {
                "Reviewer": ours(Reviewer(**options)),
                "AsyncReviewer": ours_async(AsyncReviewer(**options), runner),
            }
            columns.append(measure(rivals, conversation(2, ENGLISH)))
    for name in columns[0]:
        print(f"{name:32}" + "".join(f"{column[name]:13.2f}" for column in columns))


def main() -> None:
    if sys.argv[1:] == ["checks"]:
        report_checks()
        return
    here, there = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(there,), daemon=True).start()
    base_url = f"{here.recv()}/v1"
    if sys.argv[1:] != ["background"]:
        report(base_url)
    with tempfile.TemporaryDirectory() as home:
        reviewer_background.report(ChatScorer(base_url=base_url, model="m"), home)


if __name__ == "__main__":
    main()
