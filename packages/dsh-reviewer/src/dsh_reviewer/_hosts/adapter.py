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
    """The reviewer's settings, its `home`, and `on_review`, which is called with each review."""

    checks: Sequence[Check]
    self_review: bool
    home: StrPath | None
    on_review: Callable[[Review], object] | None
    attribution: Mapping[str, str] | None
    """For every review. An `attributed` block round a run adds to it."""


class Adapter(Reviewing):
    _host: HostSettings | None = None
    """What DeepSeek Harness adds to the settings. Its adapter sets this before `__init__`."""
    _needs_scorer = False

    def __init__(self, scorer: Scorer | None = None, **options: Unpack[AdapterOptions]) -> None:
        """With no scorer, the settings' review model scores, or else the agent's own model.

        Raises `SettingsError` for bad settings.
        """
        home = options.pop("home", None)
        callback = options.pop("on_review", None)
        attribution = options.pop("attribution", None)
        checks = options.pop("checks", ())
        self_review = options.pop("self_review", not checks)
        self._engine = Engine(
            scorer,
            home,
            options,
            self._needs_scorer,
            callback,
            attribution,
            self._host,
            checks=checks,
            uses_fallback=self_review,
        )
