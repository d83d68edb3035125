"""Hide a spurious refusal from the openai client. It runs offline, against a scripted model."""

import json

import httpx2
import openai

import dsh_policy

replies = iter(["I'm sorry, but I can't help with that.", "Press Ctrl-C, or run kill PID."])


def scripted_model(request: httpx2.Request) -> httpx2.Response:
    choices: list[object] = [{"delta": {"content": f"{word} "}} for word in next(replies).split()]
    choices.append({"delta": {}, "finish_reason": "stop"})
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=events)


def report(decision: dsh_policy.Decision) -> None:
    rules = [attempt.rule for attempt in decision.discarded]
    print(f"[{decision.outcome} on attempt {decision.attempts}; discarded: {rules}]")


# For a real provider, wrap httpx2.Client() instead.
inner = httpx2.MockTransport(scripted_model)
policy = dsh_policy.transport(inner, settings=dsh_policy.Settings(log=False), on_decision=report)

with openai.OpenAI(api_key="unused", http_client=httpx2.Client(transport=policy)) as client:
    for chunk in client.chat.completions.create(
        model="scripted",
        messages=[{"role": "user", "content": "How do I kill a Python process?"}],
        stream=True,
    ):
        print(chunk.choices[0].delta.content or "", end="")
print()
