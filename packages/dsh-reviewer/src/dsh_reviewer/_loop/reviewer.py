"""The two reviewers, which differ only in how they wait."""

from collections.abc import Callable, Iterable, Sequence
from typing import Unpack

from dsh_reviewer._checks.base import Check
from dsh_reviewer._reviews.results import Outcome, Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import Settings
from dsh_reviewer._turns.turn import Turn
from dsh_support.closing import AsyncClosing, Closing
from dsh_support.drivers import arun, run
from dsh_support.files import StrPath

from .agent_loop import Agent, RunOptions, run_agent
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
        self._engine = Engine(scorer, home, options, require_scorer, on_review, checks=checks)


class Reviewer(_Base, Closing):
    """Checks and scores an agent's answers, and sends weak ones back.

    One instance serves any number of threads. Close it when the program ends, or use `with`.

    Args:
        scorer: What scores an answer. By default, the model that the settings name, if any.
        checks: Functions that verify an answer, run in order before the scorer.
        home: The folder for the settings file and the history, in place of `$DSH_HOME`.
        require_scorer: Set it to False if each call is given a `fallback` scorer.
        on_review: A sync function that is called with each `Review`. What it raises is logged,
            unless `on_error` is "raise".
        **options: Any of the `Settings`, which then wins over the settings file, and any of the
            `PaceOptions`, such as `background` and `sample`.

    Raises:
        SettingsError: If a setting is bad, or if there is neither a scorer nor a check.
    """

    def review(self, turn: Turn, *, fallback: Scorer | None = None) -> Review:
        """Decide about one reply, for a program that runs the agent's loop itself.

        Args:
            turn: The reply, and the prompts that led to it.
            fallback: The scorer to use if neither the code nor the settings name one.

        Raises:
            ReviewError: If a check or the scorer gives no verdict, and `on_error` is "raise".
        """
        return run(self._engine.review(turn, fallback))

    def run(
        self, agent: Agent, prompt: str | Sequence[object], **options: Unpack[RunOptions]
    ) -> Outcome:
        """Call an agent until its answer passes, or may be sent back no more.

        Args:
            agent: A function that takes a copy of the messages. It returns text, messages or an
                SDK's response, whole or streamed. Its exceptions propagate until there is a
                draft to deliver.
            prompt: A text, or a list of messages, which is not changed.
            **options: Any of the `RunOptions`, such as `threshold` and `rubric`.
        """
        return run(run_agent(self._engine, agent, prompt, options))

    def stream(
        self, agent: Agent, prompt: str | Sequence[object], **options: Unpack[RunOptions]
    ) -> AnswerStream:
        """Do what `run` does, with the same arguments, and iterate over the answer's text.

        It comes as the agent writes it, or in one piece at the end if it may be sent back.
        """
        return AnswerStream(run_agent(self._engine, agent, prompt, options))

    def close(self) -> None:
        """Finish the background reviews, and release the history file and idle connections."""
        self._engine.close()


class AsyncReviewer(_Base, AsyncClosing):
    """`Reviewer` for asyncio, with the same arguments.

    Cancelling a call stops its review, which is recorded as cancelled and sends nothing back.
    """

    async def review(self, turn: Turn, *, fallback: Scorer | None = None) -> Review:
        """As `Reviewer.review`."""
        return await arun(self._engine.review(turn, fallback))

    async def run(
        self, agent: Agent, prompt: str | Sequence[object], **options: Unpack[RunOptions]
    ) -> Outcome:
        """As `Reviewer.run`. A sync agent runs in a thread."""
        return await arun(run_agent(self._engine, agent, prompt, options))

    def stream(
        self, agent: Agent, prompt: str | Sequence[object], **options: Unpack[RunOptions]
    ) -> AsyncAnswerStream:
        """As `Reviewer.stream`."""
        return AsyncAnswerStream(run_agent(self._engine, agent, prompt, options))

    async def aclose(self) -> None:
        """As `Reviewer.close`."""
        await self._engine.aclose()
