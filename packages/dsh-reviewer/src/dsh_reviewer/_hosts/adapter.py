"""What every host's adapter shares: its options and its engine."""

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import Unpack

from dsh_reviewer._loop.engine import Engine
from dsh_reviewer._reviews.results import Review
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._settings.schema import Overrides, Settings
from dsh_support.files import StrPath


class AdapterOptions(Overrides, total=False):
    """The reviewer's settings, its `home`, and `on_review`, which is called with each review."""

    home: StrPath | None
    on_review: Callable[[Review], object] | None
    attribution: Mapping[str, str] | None
    """For every review. An `attributed` block round a run adds to it."""


class Adapter:
    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        """With no scorer, the settings' review model scores, or else the agent's own model.

        Raises `SettingsError` for bad settings.
        """
        home = options.pop("home", None)
        callback = options.pop("on_review", None)
        if callback is not None and (not callable(callback) or iscoroutinefunction(callback)):
            raise TypeError(
                "on_review must be a plain function, such as reviews.append or queue.put_nowait; "
                "an async one would never be awaited"
            )
        attribution = options.pop("attribution", None)
        self._engine = Engine(scorer, home, options, on_review=callback, attribution=attribution)

    @property
    def settings(self) -> Settings:
        """The settings that the next review would use."""
        return self._engine.settings.get()
