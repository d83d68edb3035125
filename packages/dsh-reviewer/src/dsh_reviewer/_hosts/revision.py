"""Revising an answer inside one of a framework's model calls.

The framework asks its model for a response and gets the accepted one. Rejected drafts and feedback
are added only to the requests that go out, so no history has to be cleaned, however a run ends.
"""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Generic, TypeVar

import msgspec

from dsh_reviewer._loop.challenges import MAX_OPEN_TURNS, TurnProgress, remember
from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._loop.reply import Reply
from dsh_reviewer._reviews.results import Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._turns.turn import Turn
from dsh_support.drivers import Flow, Invoke
from dsh_support.forks import reset_after_fork

Message = TypeVar("Message")
Response = TypeVar("Response")


def tool_failure(error: Exception) -> str:
    """The result of a tool that raised. The exception's own words may not be for a model."""
    return f"The tool failed with {type(error).__name__}, and may have done part of its work."


class Dialect(msgspec.Struct, Generic[Message, Response], frozen=True):
    """How one framework spells messages and responses."""

    as_chat: Callable[[Sequence[Message]], Iterable[object]]
    """A history in a form that `Turn.from_messages` reads."""
    reply_in: Callable[[Response], Reply | None]
    """None for a response after which the agent goes on, such as a tool call."""
    is_by_model: Callable[[Message], bool]
    exchange: Callable[[str, str], list[Message]]
    """A rejected draft and the feedback on it, as messages."""
    bill_of: Callable[[Response], object]
    """A response in a form whose usage can be read."""
    signals: tuple[type[Exception], ...] = ()
    """Exceptions by which the framework pauses or cancels a run, and which are no failures."""
    hears_user: bool = True
    """Whether a user can speak during a run. If not, what is added there is the host's."""


class _Rejection(msgspec.Struct, Generic[Message, Response]):
    response: Response
    exchange: list[Message]
    responses_since: int = 0
    """How many responses have joined the framework's history since."""


class Revision(Generic[Message, Response]):
    """One turn's drafts. It outlives a model call when the agent calls tools to mend its answer."""

    def __init__(
        self, engine: Engine, dialect: Dialect[Message, Response], session_id: str | None
    ) -> None:
        self._engine = engine
        self._dialect = dialect
        self._session_id = session_id or secrets.token_hex(8)
        self._progress = TurnProgress()
        self._rejections: list[_Rejection[Message, Response]] = []
        self._asked: Turn | None = None
        self._tool_failure: Exception | None = None
        self._loss: BaseException | None = None
        self._is_over = False

    @property
    def may_steer(self) -> bool:
        return self._engine.may_steer(self._progress)

    @property
    def must_be_kept(self) -> bool:
        """Whether the run's next model call needs this turn's count, or its place in a sample."""
        return self._progress.challenges > 0 or (self._engine.pace.sample < 1 and not self._is_over)

    @property
    def is_open(self) -> bool:
        return bool(self._rejections)

    def hand_to(self, engine: Engine, *, keeps_drafts: bool) -> None:
        """Go on with another agent, which shares the cap and is shown no earlier draft."""
        self._engine = engine
        self._progress.rejected = ()
        for rejection in self._rejections:
            rejection.exchange = []
        if not (keeps_drafts and self.may_steer):
            self._progress.kept, self._rejections = None, []

    def absorbs(self, error: Exception) -> bool:
        """Take a tool's exception if there is a draft, which the next model call then delivers."""
        if is_absorbed := self._forgives(error):
            self._tool_failure = error
        return is_absorbed

    def record_loss(self, error: BaseException) -> None:
        """Record the end of a turn whose revision raised, so that reports count it.

        No draft is delivered in place of this error afterwards.
        """
        # After a signal, the framework may take the turn up again.
        if self._asked and error is not self._loss and not isinstance(error, self._dialect.signals):
            self._loss = error
            self._engine.record_lost_revision(self._asked, self._progress, error)

    def settle(
        self,
        history: Sequence[Message],
        ask: Callable[[list[Message]], Awaitable[Response] | Response],
        own_model: Scorer,
        check_limits: Callable[[Response], None],
    ) -> Flow[Response]:
        """Call `ask` until it gives a response that the framework may have.

        `check_limits` raises if the framework would end the run at a limit of its own, after this
        response's tool calls and before another model call. The kept draft is then delivered.
        """
        failure, self._tool_failure = self._tool_failure, None
        if failure is not None and self._survives(failure, history):
            return (yield from self._give_up(failure, history, own_model))
        while True:
            try:
                response = yield from self._billed(partial(ask, self._with_rejections(history)))
                if (reply := self._dialect.reply_in(response)) is None and self._has_draft(history):
                    check_limits(response)
            except BaseException as error:
                if isinstance(error, Exception) and self._survives(error, history):
                    return (yield from self._give_up(error, history, own_model))
                self.record_loss(error)
                raise
            if reply is None:
                self._progress.note_action()
                for rejection in self._rejections:
                    rejection.responses_since += 1
                return response
            review = yield from self.review(history, reply, own_model)
            if review.feedback is None:
                return self._end(review, response)
            exchange = self._dialect.exchange(reply.as_draft, review.feedback)
            self._rejections.append(_Rejection(response, exchange))

    def _billed(self, ask: Callable[[], Awaitable[Response] | Response]) -> Flow[Response]:
        started, response = time.monotonic(), None
        try:
            response = yield from Invoke(ask)
            return response
        finally:
            if self._progress.challenges:
                bill = None if response is None else self._dialect.bill_of(response)
                self._engine.bill_rewrite(self._progress, [bill], time.monotonic() - started)

    def review(self, history: Sequence[Message], reply: Reply, own_model: Scorer) -> Flow[Review]:
        self._is_over = True
        return self._engine.review_reply(self._follow(history), reply, own_model, self._progress)

    def _follow(self, history: Sequence[Message]) -> Turn:
        """The turn so far. Nothing that is added during a run renews its cap."""
        so_far = Turn.from_messages(self._dialect.as_chat(history), session_id=self._session_id)
        asked = self._asked or so_far
        heard = asked if self.is_open and not self._dialect.hears_user else so_far
        self._progress.note_prompts(heard.prompts, heard.attachments)
        self._asked = msgspec.structs.replace(
            so_far, turn=asked.turn, prompts=heard.prompts, attachments=heard.attachments
        )
        return self._asked

    def _has_draft(self, history: Sequence[Message]) -> bool:
        """Whether there is one to fall back on, which a new prompt in the history would void."""
        if self.is_open:
            self._follow(history)
        return self._progress.kept is not None

    def _survives(self, error: Exception, history: Sequence[Message]) -> bool:
        return self._has_draft(history) and self._forgives(error)

    def _forgives(self, error: Exception) -> bool:
        ends_run = error is self._loss or isinstance(error, self._dialect.signals)
        return not ends_run and self._progress.survives(error, self._engine.settings.get())

    def _give_up(
        self, error: Exception, history: Sequence[Message], own_model: Scorer
    ) -> Flow[Response]:
        review = yield from self.review(history, Reply("", None, failure=error), own_model)
        return self._end(review, None)

    def _end(self, review: Review, latest: Response | None) -> Response:
        """Pick the response to deliver. The count stays, since the host may reject it too."""
        if latest is not None and review.answer_attempt == review.attempt:
            kept = latest
        else:
            kept = self._rejections[review.answer_attempt - review.attempt].response
        self._rejections = []
        self._asked = self._asked and msgspec.structs.replace(
            self._asked, prompts=(), reply="", tool_results=()
        )
        return kept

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
    """Revisions between model calls, for frameworks that give a model call no state of its run.

    Each is kept under its run, and under its tool call for a run that is paused and resumed. The
    oldest are dropped, since a run may fail in its tool and never come back.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Revision[Message, Response], list[Hashable]]]
        self._kept = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.RLock()

    def keep(self, keys: list[Hashable], revision: Revision[Message, Response]) -> None:
        with self._lock:
            entry = revision, keys
            for key in keys:
                remember(self._kept, key, entry, 2 * MAX_OPEN_TURNS)

    def take(self, keys: Iterable[Hashable]) -> Revision[Message, Response] | None:
        if not self._kept:
            return None
        with self._lock:
            if not (entry := next(filter(None, map(self._kept.get, keys)), None)):
                return None
            revision, all_keys = entry
            for key in all_keys:
                if self._kept.get(key) is entry:
                    del self._kept[key]
            return revision

    def move(self, keys: list[Hashable], run: Hashable) -> Revision[Message, Response] | None:
        """Put a revision under another run, in one step, since tools may run in parallel."""
        with self._lock:
            if revision := self.take(keys):
                self.keep([run, *keys], revision)
            return revision

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._kept.pop(key, None)
