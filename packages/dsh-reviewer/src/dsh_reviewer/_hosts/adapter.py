"""What every host's adapter shares: its options, its engine and its lifetime."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Unpack

from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._reviews.review import Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import Overrides, Settings, log
from dsh_support.drivers import Flow
from dsh_support.files import StrPath


class AdapterOptions(Overrides, total=False):
    """The reviewer's settings, its `home`, and `on_review`, which is called with each review."""

    home: StrPath | None
    on_review: Callable[[Review], object] | None


class Adapter:
    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        """With no scorer, the settings' review model scores, or else the agent's own model.

        Raises `SettingsError` for bad settings.
        """
        home = options.pop("home", None)
        self._on_review = callback = options.pop("on_review", None)
        if callback is not None and (not callable(callback) or iscoroutinefunction(callback)):
            raise TypeError(
                "on_review must be a plain function, such as reviews.append or queue.put_nowait; "
                "an async one would never be awaited"
            )
        self._engine = Engine(scorer, home, options, required=False)

    @property
    def settings(self) -> Settings:
        """The settings that the next review would use."""
        return self._engine.settings.get()

    @property
    def _may_steer(self) -> bool:
        """If not, nothing is gained by holding a stream back."""
        settings = self.settings
        return settings.enabled and settings.max_challenges > 0

    def _reported(self, reviewing: Flow[Review]) -> Flow[Review]:
        review = yield from reviewing
        if self._on_review is not None:
            try:
                self._on_review(review)
            except Exception:
                if self.settings.on_error == "raise":
                    raise
                log.exception("on_review failed, and the turn goes on")
        return review
