"""Answering a `system-one` request without a server."""

import threading
import time

import msgspec

from dsh_support.forks import reset_after_fork
from dsh_support.http import Post, Reply

from .cache import converted_model
from .questions import Request, answer_all
from .reader import Reader
from .runtime import Deadline, Runtime, Session

_decode_request = msgspec.json.Decoder(Request).decode


class LocalSender:
    """Loads each model on first use. Safe across threads and after a fork."""

    def __init__(self) -> None:
        self._models: dict[str, tuple[Reader, Runtime]] = {}
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._loading = threading.Lock()
        self._models = {}

    def send(self, post: Post, abandoned: threading.Event | None = None) -> Reply:
        request = _decode_request(post.body)
        reader, runtime = self._load(request.model)
        session = Session(runtime, Deadline(time.monotonic() + post.timeout_s, abandoned))
        try:
            answers = answer_all(request, reader, session.label_logits)
        except TimeoutError:
            raise post.timed_out() from None
        usage = {
            "input_tokens": session.input_tokens,
            "output_tokens": session.output_tokens,
            "cost": 0,
        }
        body = {"model": request.model, "answers": answers, "usage": usage}
        return Reply(200, {}, msgspec.json.encode(body))

    def close(self) -> None:
        self._models = {}

    def _load(self, model: str) -> tuple[Reader, Runtime]:
        if loaded := self._models.get(model):
            return loaded
        with self._loading:
            if not (loaded := self._models.get(model)):
                folder = converted_model(model)
                loaded = self._models[model] = Reader(folder), Runtime(folder)
            return loaded
