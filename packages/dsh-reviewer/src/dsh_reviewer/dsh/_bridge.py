"""The endpoints that the shim calls.

`POST /review` answers with lines of JSON: a `complete` for each call that the agent's own model is
to make, whose answer the shim posts to `/completion`, and then `decided`, `unreviewed` (a
warning) or `failed` (the turn's error). Hanging up cancels the review.
"""

import asyncio
import itertools
import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from dsh_reviewer._loop.challenges import MAX_ENDED_TURNS, remember
from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._reviews.results import Review, ReviewError
from dsh_reviewer._scorers.base import Completion
from dsh_reviewer._scorers.function import FunctionScorer
from dsh_reviewer._settings.schema import log
from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import arun
from dsh_support.loopback import Receive, Scope, Send, lifespan, read_body, refuse, until_hang_up

from ._events import EndingTurn

MAX_BODY_BYTES = 256 * 2**20

_Tell = Callable[[dict[str, object]], Awaitable[None]]


class _Tokens(msgspec.Struct, rename="camel"):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class _ModelAnswer(msgspec.Struct):
    id: int
    text: str = ""
    usage: _Tokens | None = None
    finish: str | None = None
    error: str | None = None


class Bridge:
    def __init__(self, engine: Engine) -> None:
        self.loaded = threading.Event()
        self.latest: OrderedDict[str, Review] = OrderedDict()
        """The last review of each recent session."""
        self._engine = engine
        self._ids = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[_ModelAnswer]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await lifespan(receive, send, self._engine.aclose)
        if (body := await read_body(scope, receive, send, MAX_BODY_BYTES)) is None:
            return None
        turn = None
        try:
            match scope["method"], scope["path"]:
                case "POST", "/loaded":
                    self.loaded.set()
                case "POST", "/completion":
                    answer = msgspec.json.decode(body, type=_ModelAnswer)
                    if (awaited := self._awaited.pop(answer.id, None)) and not awaited.done():
                        awaited.set_result(answer)
                case "POST", "/review":
                    turn = msgspec.json.decode(body, type=EndingTurn).as_turn()
                case _:
                    return await refuse(send, 404, "only the harness's plugin calls this port")
        except (msgspec.DecodeError, LookupError, TypeError) as error:
            problem = f"the events cannot be read ({error!r}); use DeepSeek Harness 0.2.1"
            return await refuse(send, 400, problem)
        headers = [(b"content-type", b"application/x-ndjson")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if turn is not None:
            await until_hang_up(receive, self._review(turn, partial(_tell, send)))
        return await send({"type": "http.response.body"})

    async def _review(self, turn: Turn, tell: _Tell) -> None:
        complete: Callable[..., Any] = partial(self._complete, tell)
        own_model = FunctionScorer(complete, own_model=True)
        try:
            review = await arun(self._engine.review(turn, own_model))
        except ReviewError as error:
            await tell({"type": "failed", "error": str(error)})
        except Exception as error:
            log.exception("The review of turn %s failed", turn.turn)
            kind = "failed" if self._engine.settings.get().on_error == "raise" else "unreviewed"
            await tell({"type": kind, "error": f"the review raised {type(error).__name__}"})
        else:
            remember(self.latest, turn.session_id, review, MAX_ENDED_TURNS)
            await tell({"type": "decided", "feedback": review.feedback})

    async def _complete(self, tell: _Tell, messages: list[Any], max_tokens: int) -> Completion:
        system, prompt = (message["content"] for message in messages)
        number = next(self._ids)
        awaited = self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            order = {"id": number, "system": system, "prompt": prompt, "maxTokens": max_tokens}
            await tell({"type": "complete", **order})
            answer = await awaited
        finally:
            self._awaited.pop(number, None)
        if answer.error is not None:
            raise RuntimeError(answer.error)
        finish = answer.finish and answer.finish.replace("-", "_")
        if (usage := answer.usage) is None:
            return Completion(answer.text, finish_reason=finish)
        read = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        return Completion(answer.text, read, usage.output_tokens, finish_reason=finish)


async def _tell(send: Send, order: dict[str, object]) -> None:
    # In ASCII, since Node's readline also ends a line at U+2028.
    line = json.dumps(order).encode() + b"\n"
    await send({"type": "http.response.body", "body": line, "more_body": True})
