"""What every host's adapter shares: its options and its engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from dsh_reviewer._checks.base import Check
from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._loop.pace import Options
from dsh_reviewer._loop.reviewer import Reviewing
from dsh_reviewer._reviews.results import Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import HostSettings
from dsh_support.files import StrPath


class AdapterOptions(Options, total=False):
    """The keywords of every adapter, beside the `Settings` and the `PaceOptions`."""

    checks: Sequence[Check]
    """Functions that verify an answer, run in order before the scorer."""
    self_review: bool
    """Whether the agent's own model scores if no other is named. With checks, off by default."""
    home: StrPath | None
    """The folder for the settings file and the history, in place of `$DSH_HOME`."""
    on_review: Callable[[Review], object] | None
    """A sync function that is called with each `Review`."""
    attribution: Mapping[str, str] | None
    """Labels for every review. An `attributed` block around a run adds to them."""


class Adapter(Reviewing):
    _host: HostSettings | None = None
    """What DeepSeek Harness adds to the settings. Its adapter sets this before `__init__`."""
    _needs_scorer = False

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        checks = options.pop("checks", ())
        self._engine = Engine(
            scorer,
            home=options.pop("home", None),
            on_review=options.pop("on_review", None),
            attribution=options.pop("attribution", None),
            uses_fallback=options.pop("self_review", not checks),
            overrides=options,
            required=self._needs_scorer,
            host=self._host,
            checks=checks,
        )


class FrameworkAdapter(Adapter):
    """An adapter that serves both sync and async runs."""

    def close(self) -> None:
        """Finish the background reviews, and release the history file and idle connections."""
        self._engine.close()

    async def aclose(self) -> None:
        """As `close`."""
        await self._engine.aclose()
