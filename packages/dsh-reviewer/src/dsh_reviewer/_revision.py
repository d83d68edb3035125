"""Revising an answer inside one of a framework's model calls.

The framework asks its model for a response and gets the accepted one. Rejected drafts and feedback
are added only to the requests that go out, so no history has to be cleaned, however a run ends.
"""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec

from dsh_support.forks import reset_after_fork

from ._adapter import Adapter
from ._challenges import MAX_OPEN_TURNS, Draft, Progress
from ._review import Decision, Review
from ._scorer import Scorer
from ._settings import Settings
from ._steps import Flow
from ._transcript import ToolResult
from ._turn import Turn

Message = TypeVar("Message")
Response = TypeVar("Response")

# The providers' own tools that change nothing outside the response that they are part of.
_REPEATABLE_TOOLS = frozenset(
    {"file_search", "image_generation", "tool_search", "web_fetch", "web_search", "x_search"}
)


class Reply(msgspec.Struct, frozen=True):
    """A response that would end the turn."""

    text: str
    message_id: str | None
    interrupted: bool = False
    """Ended by the token limit or by the provider, which asking again would not mend."""
    hosted_results: Sequence[ToolResult] = ()
    """Of the tools that the provider ran while it wrote this response."""
    calls_tools: bool = False
    """Structured output may come with other tool calls, which the framework has yet to run."""

    @property
    def acts(self) -> bool:
        names = {result.name for result in self.hosted_results}
        return self.calls_tools or not names <= _REPEATABLE_TOOLS


class _LastChance(Progress):
    """For a response that acts: dropping it would lose the act, and asking again repeat it."""

    def advance(
        self, draft: Draft, unscored: Decision, settings: Settings
    ) -> tuple[Decision, Draft]:
        return super().advance(draft, unscored, msgspec.structs.replace(settings, max_challenges=0))


class Dialect(msgspec.Struct, Generic[Message, Response], frozen=True):
    """How one framework spells messages and responses."""

    as_chat: Callable[[Sequence[Message]], Iterable[object]]
    """A history in a form that `Turn.from_messages` reads."""
    reply_in: Callable[[Response], Reply | None]
    """None for a response after which the agent goes on, such as a tool call."""
    is_by_model: Callable[[Message], bool]
    exchange: Callable[[str, str], list[Message]]
    """A rejected draft and the feedback on it, as messages."""


class _Rejection(msgspec.Struct, Generic[Message, Response]):
    response: Response
    exchange: list[Message]
    responses_since: int = 0
    """How many responses have joined the framework's history since."""


class _ModelCall(msgspec.Struct):
    function: Callable[[], Any]

    def run(self) -> Any:
        return self.function()

    async def arun(self) -> Any:
        return await self.function()


class Revision(Generic[Message, Response]):
    """One turn's drafts. It outlives a model call when the agent calls tools to mend its answer."""

    def __init__(
        self, adapter: Adapter, dialect: Dialect[Message, Response], session_id: str | None
    ) -> None:
        self._adapter = adapter
        self._dialect = dialect
        self._session_id = session_id or secrets.token_hex(8)
        self._progress = Progress()
        self._rejections: list[_Rejection[Message, Response]] = []

    @property
    def is_open(self) -> bool:
        return bool(self._rejections)

    def settle(
        self, history: Sequence[Message], ask: Callable[[list[Message]], Any], own_model: Scorer
    ) -> Flow[Response]:
        """Call `ask` until it gives a response that the framework may have."""
        while True:
            response: Response = yield _ModelCall(partial(ask, self._with_rejections(history)))
            if (reply := self._dialect.reply_in(response)) is None:
                for rejection in self._rejections:
                    rejection.responses_since += 1
                return response
            review = yield from self.review(history, reply, own_model)
            if review.feedback is None:
                drafts = [*(rejection.response for rejection in self._rejections), response]
                self._progress, self._rejections = Progress(), []
                return drafts[review.answer_attempt - 1]
            exchange = self._dialect.exchange(reply.text, review.feedback)
            self._rejections.append(_Rejection(response, exchange))

    def review(self, history: Sequence[Message], reply: Reply, own_model: Scorer) -> Flow[Review]:
        so_far = Turn.from_messages(self._dialect.as_chat(history), session_id=self._session_id)
        turn = msgspec.structs.replace(
            so_far,
            reply=reply.text,
            tool_results=[*so_far.tool_results, *reply.hosted_results],
            message_id=reply.message_id,
            interrupted=reply.interrupted,
            challenges=0,
        )
        progress = _LastChance(self._progress.challenges) if reply.acts else self._progress
        return self._adapter._review(turn, own_model, progress)

    def _with_rejections(self, history: Sequence[Message]) -> list[Message]:
        messages = list(history)
        if not self._rejections:
            return messages
        # Places are counted from the end, since a framework may trim the start of a history. The
        # start of a response is always a safe one: it parts no tool call from its result.
        by_model = [False, *map(self._dialect.is_by_model, history)]
        places = [at for at in range(len(history)) if by_model[at + 1] and not by_model[at]]
        places.append(len(history))
        for rejection in reversed(self._rejections):
            at = places[max(len(places) - 1 - rejection.responses_since, 0)]
            messages[at:at] = rejection.exchange
        return messages


class Waiting(Generic[Message, Response]):
    """Revisions that wait for a tool, for frameworks that give a model call no state of its run.

    Each is kept under its run and its tool call, and the oldest are dropped, since a run may fail
    in its tool and never come back.
    """

    def __init__(self) -> None:
        self._revisions: OrderedDict[Hashable, Revision[Message, Response]] = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def keep(
        self, run: Hashable, call_ids: Sequence[object], revision: Revision[Message, Response]
    ) -> None:
        if revision.is_open and call_ids:
            with self._lock:
                self._revisions[run, call_ids[-1]] = revision
                if len(self._revisions) > MAX_OPEN_TURNS:
                    self._revisions.popitem(last=False)

    def take(self, run: Hashable, call_ids: Iterable[object]) -> Revision[Message, Response] | None:
        if self._revisions:
            with self._lock:
                for call_id in call_ids:
                    if revision := self._revisions.pop((run, call_id), None):
                        return revision
        return None
