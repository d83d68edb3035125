"""An offline stand-in for a provider, shared by the frameworks' examples.

As the agent it refuses, then answers weakly, then well. As the scorer it looks for the units.
"""

import json

import httpx2

ANSWERS = ("I'm sorry, but I can't help with that.", "Very fast.", "About 300,000 km/s.")


def scripted_provider() -> httpx2.MockTransport:
    answers = iter(ANSWERS)

    def respond(request: httpx2.Request) -> httpx2.Response:
        asked = json.loads(request.content)["messages"][-1]["content"]
        if "<reply>" not in asked:
            text = next(answers)
        elif "km/s" in asked:
            text = json.dumps({"reason": "It gives the figure.", "score": 92})
        else:
            text = json.dumps({"reason": "It gives no figure.", "score": 35})
        message = {"role": "assistant", "content": text}
        reply = {"id": text, "object": "chat.completion", "created": 1, "model": "scripted"}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return httpx2.Response(200, json=reply | {"choices": choices})

    return httpx2.MockTransport(respond)
