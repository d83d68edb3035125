"""One scripted model that plays both the agent and its scorer, in three wire formats."""

import asyncio
import json
import threading
from dataclasses import dataclass, field

from tests.policy import dialects as wire
from tests.reviewer.scripted import verdict

FINDING = "It leaves out the units."
HANG = object()
DOWN = object()
BUSY = object()


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)


@dataclass
class CutOff:
    text: str
    ending: str = "length"


@dataclass
class Hosted:
    """An answer after an item of the provider's own tools. Responses only."""

    item: dict
    text: str


class ScriptedModel:
    """Each script is played in order and repeats its last step. A step may be a function."""

    def __init__(self, answers, scores):
        self.answers, self.scores = answers, scores
        self.asked, self.graded = [], []
        self.hanging = threading.Event()
        self._lock = threading.Lock()

    def __call__(self, exchange):
        request = exchange.json
        grading = b"You grade an AI assistant" in exchange.body
        script, seen = (self.scores, self.graded) if grading else (self.answers, self.asked)
        with self._lock:
            seen.append(request)
            step = script[min(len(seen), len(script)) - 1]
            number = len(self.asked) + len(self.graded)
        if callable(step):
            step = step(request)
        if step is HANG:
            self.hanging.set()
            exchange.close_connection = True
            return exchange.pause(100)
        if step is DOWN:
            return exchange.reply({"error": {"message": "The model is down."}}, 400)
        if step is BUSY:
            return exchange.reply({"error": {"message": "Slow down."}}, 429)
        if isinstance(step, int):
            step = verdict(step, FINDING)
        dialect = DIALECTS[exchange.path.partition("?")[0].rpartition("/")[2]]
        whole, events = dialect(step, number)
        if not request.get("stream"):
            return exchange.reply(whole)
        body = b"".join(wire.sse(events)) + (b"data: [DONE]\n\n" if dialect is chat else b"")
        return exchange.reply(body, headers={"content-type": "text/event-stream"})

    def shown(self, index=-1):
        """What the scorer was given to grade."""
        return lines(self.graded[index])[-1][1]


class EndlessScorer:
    def __init__(self):
        self.started, self.cancelled = threading.Event(), threading.Event()

    async def score(self, messages):
        self.started.set()
        try:
            await asyncio.sleep(100)
        finally:
            self.cancelled.set()


def lines(request):
    """A request's conversation as pairs of role and text, without the system prompt."""
    pairs = []
    for item in request.get("messages") or request["input"]:
        role = item.get("role") or item["type"]
        content = item.get("content") or item.get("output") or ""
        if not isinstance(content, str):
            content = "".join(block.get("text", "") for block in content)
        if item.get("tool_calls") or role == "function_call":
            role = "call"
        if role not in ("system", "developer"):
            pairs.append(("tool" if role == "function_call_output" else role, content))
    return pairs


def chat(step, number):
    if isinstance(step, Call | list):
        calls = [
            {"index": index, "id": f"call-{number}" + "+" * index, "type": "function"}
            | {"function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
            for index, call in enumerate(step if isinstance(step, list) else [step])
        ]
        message, end = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        deltas = [message]
    else:
        text, end = (step.text, step.ending) if isinstance(step, CutOff) else (step, "stop")
        message = {"role": "assistant", "content": text}
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in wire.pieces(text, 8))]
    name = {"id": f"reply-{number}"}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    events = [*(wire.chat_chunk(delta) for delta in deltas), wire.chat_chunk(finish=end) | usage]
    choices = [{"index": 0, "message": message, "finish_reason": end}]
    whole = wire.CHUNK | name | usage | {"object": "chat.completion", "choices": choices}
    return whole, [event | name for event in events]


def responses(step, number):
    hosted = []
    if isinstance(step, Hosted):
        hosted, step = [{"id": f"hosted-{number}", "status": "completed", **step.item}], step.text
    item = {"id": f"reply-{number}", "status": "completed"}
    place = {"item_id": item["id"], "output_index": len(hosted), "content_index": 0}
    if isinstance(step, Call):
        arguments = json.dumps(step.arguments)
        item |= {"type": "function_call", "call_id": f"call-{number}", "name": step.name}
        opening, item = item | {"arguments": ""}, item | {"arguments": arguments}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": arguments}]
    else:
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
        opening = item | {"content": []}
        deltas = [{"type": "response.output_text.delta", "delta": p} for p in wire.pieces(step, 8)]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = {"id": item["id"], "object": "response", "created_at": 1, "model": "m"}
    whole |= {"status": "completed", "output": [*hosted, item], "usage": usage}
    events = [
        {"type": "response.created", "response": whole | {"output": [], "usage": None}},
        *(
            {"type": f"response.output_item.{stage}", "output_index": 0, "item": each}
            for each in hosted
            for stage in ("added", "done")
        ),
        {"type": "response.output_item.added", "output_index": len(hosted), "item": opening},
        *(delta | place for delta in deltas),
        {"type": "response.output_item.done", "output_index": len(hosted), "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": index} for index, event in enumerate(events)]


def messages(step, number):
    if isinstance(step, CutOff):
        return None, wire.messages(step.text, end="max_tokens")
    if not isinstance(step, Call):
        return None, wire.messages(step, thought="Let me think.")
    start, *_, stop_block, ending, stop = wire.messages("", end="tool_use")
    block = {"type": "tool_use", "id": f"call-{number}", "name": step.name, "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    return None, [
        start,
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        stop_block,
        ending,
        stop,
    ]


DIALECTS = {"completions": chat, "responses": responses, "messages": messages}
