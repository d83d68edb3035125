"""The two reviewers, which differ only in how they wait."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from dsh_reviewer._checks.base import Check
from dsh_reviewer._reviews.results import Outcome, Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import Settings
from dsh_reviewer._turns.turn import Turn
from dsh_support.closing import AsyncClosing, Closing
from dsh_support.drivers import arun, run
from dsh_support.files import StrPath

from .agent_loop import RunOptions, run_agent
from .answer_stream import AnswerStream, AsyncAnswerStream
from .backlog import QueueCounts
from .engine import Engine
from .pace import Options


class Reviewing:
    """What the reviewers and every host's adapter show of their engine."""

    _engine: Engine

    @property
    def settings(self) -> Settings:
        """The settings that the next review would use."""
        return self._engine.settings.get()

    @property
    def queue(self) -> QueueCounts:
        """How many background reviews are pending, have finished and were dropped."""
        return self._engine.backlog.counts()


class _Base(Reviewing):
    def __init__(
        self,
        scorer: Scorer | None = None,
        *,
        checks: Iterable[Check] = (),
        home: StrPath | None = None,
        require_scorer: bool = True,
        on_review: Callable[[Review], object] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """With no scorer, `reviewProvider` and `reviewModel` choose the model.

        Settings given here win over the file, which is read afresh for each review. A host that
        passes a `fallback` scorer to each call sets `require_scorer=False`. Raises
        `SettingsError` for bad settings, or if there is nothing to score with.
        """
        self._engine = Engine(scorer, home, options, require_scorer, on_review, checks=checks)


class Reviewer(_Base, Closing):
    """Scores replies and sends weak ones back. One instance serves any number of threads."""

    def review(self, turn: Turn, *, fallback: Scorer | None = None) -> Review:
        """Decide about one reply, within `timeout_ms`.

        A scorer's failure is the decision `unscored`, or `ReviewError` under `on_error="raise"`.
        `fallback` scores when neither code nor settings name a scorer.
        """
        return run(self._engine.review(turn, fallback))

    def run(
        self,
        agent: Callable[[list[Any]], object],
        prompt: str | Sequence[object],
        **options: Unpack[RunOptions],
    ) -> Outcome:
        """Call `agent(messages)` until its answer passes or the challenges run out.

        `prompt` is a text or a list of messages, which is left as it was. The agent returns
        text, messages or an SDK's response, whole or streamed, and the tool calls that it adds are
        kept. Its exceptions propagate until there is a draft to deliver.
        """
        return run(run_agent(self._engine, agent, prompt, options))

    def stream(
        self,
        agent: Callable[[list[Any]], object],
        prompt: str | Sequence[object],
        **options: Unpack[RunOptions],
    ) -> AnswerStream:
        """As `run`, but iterate over the answer's text.

        It comes as the agent writes it, or in one piece at the end if it might be sent back.
        """
        flow = run_agent(self._engine, agent, prompt, options)
        return AnswerStream(flow)

    def close(self) -> None:
        """Finish the background reviews, and release the history file and idle connections."""
        self._engine.close()


class AsyncReviewer(_Base, AsyncClosing):
    """`Reviewer` for asyncio. Cancelling a call stops its review, and counts no challenge."""

    async def review(self, turn: Turn, *, fallback: Scorer | None = None) -> Review:
        """As `Reviewer.review`."""
        return await arun(self._engine.review(turn, fallback))

    async def run(
        self,
        agent: Callable[[list[Any]], object],
        prompt: str | Sequence[object],
        **options: Unpack[RunOptions],
    ) -> Outcome:
        """As `Reviewer.run`. A sync agent runs in a thread."""
        return await arun(run_agent(self._engine, agent, prompt, options))

    def stream(
        self,
        agent: Callable[[list[Any]], object],
        prompt: str | Sequence[object],
        **options: Unpack[RunOptions],
    ) -> AsyncAnswerStream:
        """As `Reviewer.stream`."""
        flow = run_agent(self._engine, agent, prompt, options)
        return AsyncAnswerStream(flow)

    async def aclose(self) -> None:
        """As `Reviewer.close`."""
        await self._engine.aclose()
