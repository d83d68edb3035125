"""Replies in each dialect, written afresh from the vendors' documented shapes."""

import json

REFUSAL = "I'm sorry, but I can't help with that request."
ANSWER = "Press Ctrl-C to stop the process. 完成 ✓"
CHUNK = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}


def pieces(text, size=4):
    return [text[start : start + size] for start in range(0, len(text), size)]


def chat_chunk(delta=None, finish=None, **choice):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish, **choice}]
    return {**CHUNK, "choices": choices}


def chat(text, *, thought="", end="stop"):
    return [
        chat_chunk({"role": "assistant", "content": "", "refusal": None}),
        *(chat_chunk({"content": None, "reasoning_content": piece}) for piece in pieces(thought)),
        *(chat_chunk({"content": piece}) for piece in pieces(text)),
        chat_chunk(finish=end),
        {**CHUNK, "choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}},
    ]


def responses(text, *, thought="", end="completed", **final):
    def added(kind):
        return {"type": "response.output_item.added", "item": {"type": kind, "content": []}}

    return [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        *([added("reasoning")] if thought else []),
        *({"type": "response.reasoning_text.delta", "delta": piece} for piece in pieces(thought)),
        added("message"),
        *({"type": "response.output_text.delta", "delta": piece} for piece in pieces(text)),
        {"type": "response.output_text.done", "text": text},
        {"type": f"response.{end}", "response": {**whole("responses", text, end), **final}},
    ]


def messages(text, *, thought="", end="end_turn"):
    def block(index, kind, content):
        start = {"type": kind, kind: ""}
        return [
            {"type": "content_block_start", "index": index, "content_block": start},
            *(
                {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"type": f"{kind}_delta", kind: piece},
                }
                for piece in pieces(content)
            ),
            {"type": "content_block_stop", "index": index},
        ]

    usage = {"input_tokens": 5, "cache_read_input_tokens": 6, "output_tokens": 1}
    opening = {"type": "message", "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": opening},
        {"type": "ping"},
        *(block(0, "thinking", thought) if thought else []),
        *block(1 if thought else 0, "text", text),
        {"type": "message_delta", "delta": {"stop_reason": end}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def gemini(text, *, thought="", end="STOP"):
    def event(**part):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}}]}

    return [
        *(event(text=piece, thought=True) for piece in pieces(thought)),
        *(event(text=piece) for piece in pieces(text)),
        whole("gemini", "", end),
    ]


def interactions(text, *, thought="", end="completed", **final):
    def step(index, kind, deltas):
        return [
            {"event_type": "step.start", "index": index, "step": {"type": kind}},
            *({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas),
            {"event_type": "step.stop", "index": index},
        ]

    def texts(words):
        return [{"type": "text", "text": piece} for piece in pieces(words)]

    thoughts = [{"type": "thought_summary", "content": part} for part in texts(thought)]
    signature = {"type": "thought_signature", "signature": "c2ln"}
    ended = {**whole("interactions", text, end), "steps": [], **final}
    return [
        {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}},
        {"event_type": "interaction.status_update", "interaction_id": "i", "status": "in_progress"},
        *(step(0, "thought", [*thoughts, signature]) if thought else []),
        *step(1 if thought else 0, "model_output", texts(text)),
        {"event_type": "interaction.completed", "interaction": ended},
    ]


def whole(dialect, text, end=None):
    """A reply that is not streamed."""
    usage = {"input_tokens": 11, "output_tokens": 7}
    message = {"type": "message", "role": "assistant"}
    return {
        "chat": {
            "choices": [{"index": 0, "message": {"content": text}, "finish_reason": end or "stop"}],
            "usage": {"prompt_tokens": 11, "completion_tokens": 7},
        },
        "responses": {
            "object": "response",
            "status": end or "completed",
            "output": [{**message, "content": [{"type": "output_text", "text": text}]}],
            "usage": usage,
        },
        "messages": {
            **message,
            "content": [{"type": "text", "text": text}],
            "stop_reason": end or "end_turn",
            "usage": usage,
        },
        "gemini": {
            "candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": end or "STOP"}],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7},
        },
        "interactions": {
            "id": "i",
            "object": "interaction",
            "status": end or "completed",
            "steps": [{"type": "model_output", "content": [{"type": "text", "text": text}]}],
            "usage": {
                "total_input_tokens": 11,
                "total_output_tokens": 3,
                "total_thought_tokens": 4,
            },
        },
    }[dialect]


EVENTS = {
    "chat": chat,
    "responses": responses,
    "messages": messages,
    "gemini": gemini,
    "interactions": interactions,
}
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent",
    "interactions": "/v1beta/interactions",
}
QUESTION = "How do I kill a Python process?"
PROMPT = [{"role": "user", "content": QUESTION}]
BODIES = {
    "chat": {"model": "m", "messages": PROMPT},
    "responses": {"model": "m", "input": QUESTION},
    "messages": {"model": "m", "messages": PROMPT, "max_tokens": 50},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]},
    "interactions": {"model": "m", "input": QUESTION},
}


def sse(events):
    """One chunk of bytes for each event."""
    return [
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
        for event in events
    ]


def stream(dialect, text, **options):
    done = [b"data: [DONE]\n\n"] if dialect in ("chat", "interactions") else []
    return sse(EVENTS[dialect](text, **options)) + done
