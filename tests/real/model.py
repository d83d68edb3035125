"""The scripted model, with what whole programs need beside it: titles and Gemini's format."""

import re
from functools import partial
from uuid import uuid4

from tests.hosts.model import Call, ScriptedModel
from tests.loopback import Exchange
from tests.policy import dialects as wire

TITLE = "A scripted title"


class HostModel(ScriptedModel):
    """Requests for a session's title go to `titled`, and take no step of either script."""

    def __init__(self, answers, scores):
        super().__init__(answers, scores)
        self.titled = ScriptedModel([TITLE], ())

    def __call__(self, exchange):
        if not exchange.body or "/count_tokens" in exchange.path:
            return exchange.reply({"error": {"message": "Only completions are served."}}, 404)
        if b"Create a concise title" in exchange.body:
            return self.titled(exchange)
        if ":streamGenerateContent" in exchange.path:
            return self._play_gemini(exchange)
        if "/messages" in exchange.path:
            exchange.reply = partial(_reply_named, exchange)
        if "/responses" in exchange.path:
            exchange.reply = partial(_reply_with_namespaces, exchange)
        return super().__call__(exchange)

    def _play_gemini(self, exchange):
        """A step is a text, a call, or a list of them."""
        self.asked.append(exchange.json)
        step = self.answers[min(len(self.asked), len(self.answers)) - 1]
        if callable(step):
            step = step(exchange.json)
        parts = [
            {"functionCall": {"name": each.name, "args": each.arguments}}
            if isinstance(each, Call)
            else {"text": each}
            for each in (step if isinstance(step, list) else [step])
        ]
        events = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts]
        body = b"".join(wire.sse([*events, wire.whole("gemini", "")]))
        return exchange.reply(body, headers={"content-type": "text/event-stream"})


def _reply_named(exchange, content, *status, **options):
    """Claude's SDK needs each message's model, and its CLI joins messages that share an id."""
    if isinstance(content, bytes):
        opening = b'"type": "message", '
        names = f'"id": "msg_{uuid4().hex}", "model": "scripted", '.encode()
        content = content.replace(opening, opening + names, 1)
    Exchange.reply(exchange, content, *status, **options)


def _reply_with_namespaces(exchange, content, *status, **options):
    """Codex groups some of its tools, which a script names as in `goals.update_goal`."""
    if isinstance(content, bytes):
        content = re.sub(rb'"name": "(\w+)\.(\w+)"', rb'"namespace": "\1", "name": "\2"', content)
    Exchange.reply(exchange, content, *status, **options)
