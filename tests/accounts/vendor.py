"""One server for an agent's model, its scorer and a judge, which keeps its own books."""

import json
import random
import re
import threading
from collections import defaultdict

from tests.policy import dialects as wire
from tests.reviewer.scripted import chat_reply, verdict

# Dollars for a million tokens in and out.
RATES = {"agent": (3, 15), "scorer": (1, 5), "judge": (0.5, 0.25)}
PRICES = {
    model: {"inputPerMillionUsd": rate_in, "outputPerMillionUsd": rate_out}
    for model, (rate_in, rate_out) in RATES.items()
}


def prompt(customer, number, scores, refusals=0):
    """A prompt that tells the server its script: each draft's score, and the refusals before it."""
    return f"Order {number} of {customer}: scores {'-'.join(map(str, scores))}, refuse {refusals}."


class Vendor:
    def __init__(self, aliases=()):
        self._roles = dict(aliases)
        self.books = defaultdict(list)
        self._sent = defaultdict(int)
        self._lots = random.Random(1)
        self._lock = threading.Lock()

    def __call__(self, exchange):
        body, request = exchange.body.decode(), exchange.json
        order, customer, scores, refusals = re.search(
            r"(Order \d+ of (\w+)): scores ([\d-]+), refuse (\d)", body
        ).groups()
        model = request["model"]
        role = self._roles.get(model, model)
        if role == "judge":
            usage = self._bill(customer, "ask", role)
            answers = {name: {"type": "noul", "noul": 0.9} for name in request["questions"]}
            usage = dict(zip(("input_tokens", "output_tokens"), usage.values(), strict=True))
            return exchange.reply({"model": model, "answers": answers, "usage": usage})
        if role == "scorer":
            score = int(scores.split("-")[int(re.search(r"Draft (\d)", body)[1])])
            usage = self._bill(customer, "review", role)
            return exchange.reply(chat_reply(verdict(score), model=model, usage=usage))
        draft = sum(message["role"] == "assistant" for message in request["messages"])
        with self._lock:
            self._sent[order, draft] += 1
            refuses = self._sent[order, draft] <= int(refusals)
        work = "waste" if refuses else "rewrite" if draft else "first draft"
        text = wire.REFUSAL if refuses else f"Draft {draft}: the parcel arrives on Monday."
        usage = self._bill(customer, work, role)
        if not request.get("stream"):
            return exchange.reply(chat_reply(text, model=model, usage=usage))
        *events, last = [event | {"model": model} for event in wire.chat(text)]
        stream = b"".join(wire.sse([*events, last | {"usage": usage}])) + b"data: [DONE]\n\n"
        return exchange.reply(stream, headers={"content-type": "text/event-stream"})

    def _bill(self, customer, work, role):
        with self._lock:
            tokens = self._lots.randint(2000, 9000), self._lots.randint(10, 99)
            cost = sum(count * rate for count, rate in zip(tokens, RATES[role], strict=True)) / 1e6
            self.books[customer, work].append((*tokens, cost))
        return dict(zip(("prompt_tokens", "completion_tokens"), tokens, strict=True))

    def billed(self, customer, work):
        """Calls, tokens in, tokens out and dollars."""
        calls = self.books[customer, work]
        return [len(calls), *map(sum, zip(*calls, strict=True))]


def variables(url):
    """A deployment against this server."""
    return {
        "DSH_JUDGMENT_PROTOCOL": "system-one",
        "DSH_JUDGMENT_BASE_URL": f"{url}/v1/systemone",
        "DSH_JUDGMENT_MODEL": "judge",
        "DSH_JUDGMENT_PRICE": json.dumps(PRICES["judge"]),
        "DSH_REVIEWER_BASE_URL": f"{url}/v1",
        "DSH_REVIEWER_MODEL": "scorer",
        "DSH_REVIEWER_PRICES": json.dumps(PRICES),
        "DSH_POLICY_PRICES": json.dumps(PRICES),
        "DSH_POLICY_BACKOFF_MS": "0",
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "sk-test-4f9aQ7x",
    }
