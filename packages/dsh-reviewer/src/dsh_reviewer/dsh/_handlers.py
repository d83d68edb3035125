"""What the plugin asks of Python.

`review` sends a `complete` for each call that a model of the harness's is to make, and awaits its
answer. It ends with `decided`, or with `failed`, which is the turn's error. After `queued` the turn
may end, while the exchange goes on for its background review.
"""

import threading
from collections import OrderedDict

import msgspec

from dsh_reviewer._loop.challenges import MAX_ENDED_TURNS, remember
from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._reviews.results import Review, ReviewError
from dsh_reviewer._settings.schema import HostSettings, log
from dsh_support.drivers import arun
from dsh_support.plugins.bridge import Channel, Handler, MessageError
from dsh_support.plugins.page import FramedPage, PageRequest

from ._events import EndingTurn
from ._scorer import HarnessScorer, ModelAnswer


class _Visit(PageRequest):
    providers: tuple[str, ...] = ()


class Handlers:
    def __init__(
        self, engine: Engine, host: HostSettings, page: FramedPage, *, can_restore: bool
    ) -> None:
        self.loaded = threading.Event()
        self.latest: OrderedDict[str, Review] = OrderedDict()
        """The last review of each recent session."""
        self.table: dict[str, Handler] = {
            "loaded": self._note_loaded,
            "review": self._review,
            "page": self._answer_visit,
        }
        self._engine = engine
        self._host = host
        self._page = page
        self._can_restore = can_restore

    async def _note_loaded(self, _: Channel) -> object:
        self.loaded.set()
        return {}

    async def _answer_visit(self, channel: Channel) -> object:
        visit = await channel.receive(_Visit)
        self._host.providers = visit.providers
        if visit.path.partition("?")[0] == "/reviews":  # The original's address for the badge.
            visit.path = f"/api{visit.path}"
        return await self._page.answer(visit)

    async def _review(self, channel: Channel) -> object:
        ending = await channel.receive(EndingTurn)
        self._host.providers = ending.providers
        try:
            turn = ending.as_turn()
        except (LookupError, TypeError) as error:
            problem = f"the events cannot be read ({error!r}); use DeepSeek Harness 0.2.1"
            raise MessageError(problem) from None
        if turn is None:
            return {"type": "decided", "feedback": None}
        # After a revision with no words, even the harness's own chat ends on the earlier draft.
        can_restore = self._can_restore or not turn.reply.strip()
        own_model = HarnessScorer(channel, ending, ending.provider, ending.model)
        try:
            review = await arun(self._engine.review(turn, own_model, can_restore=can_restore))
        except ReviewError as error:
            return {"type": "failed", "error": str(error)}
        except Exception as error:
            if self._engine.settings.get().on_error != "raise":
                raise
            log.exception("The review of turn %s failed", turn.turn)
            return {"type": "failed", "error": f"the review raised {type(error).__name__}"}
        remember(self.latest, turn.session_id, review, MAX_ENDED_TURNS)
        if review.decision == "queued":
            channel.send({"type": "queued"})
            try:
                await self._engine.backlog.await_own()
            finally:  # If the harness has hung up, the review must not wait for its model.
                channel.lines.put_nowait(msgspec.json.encode(ModelAnswer(is_gone=True)))
        return {"type": "decided", "feedback": review.feedback}
