"""Which turns are reviewed, and whether their answers wait."""

import hashlib
from typing import Any, TypedDict, cast

import msgspec

from dsh_reviewer._settings.schema import Overrides
from dsh_reviewer._turns.turn import Turn
from dsh_support.live import SettingsError


class PaceOptions(TypedDict, total=False):
    """Which turns are reviewed, and when. Both reviewers and every adapter take these keywords."""

    background: bool
    """Review after the answer is delivered. It implies `max_challenges=0` and `on_error="warn"`."""
    sample: float
    """The share of turns to review, from 0 to 1. The default is 1."""
    max_pending: int
    """How many background reviews may be unfinished: 1,000 by default, and 1,000,000 at most."""
    concurrency: int
    """How many background reviews run at once: 16 by default, and 1,000 at most."""
    drain_timeout_s: float
    """How long closing lets waiting reviews start: 60 by default, and 86,400 at most."""


class Options(Overrides, PaceOptions, total=False):
    """The reviewer's settings and its pace."""


class Pace(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    background: bool = False
    sample: float = 1.0
    max_pending: int = 1_000
    concurrency: int = 16
    drain_timeout_s: float = 60.0


_LIMITS: dict[str, tuple[tuple[type, ...], float, float, str]] = {
    "background": ((bool,), 0, 1, "True or False"),
    "sample": ((int, float), 0, 1, "a share from 0 to 1, such as 0.1 for one turn in ten"),
    "max_pending": ((int,), 1, 1_000_000, "a whole number from 1 to 1,000,000"),
    "concurrency": ((int,), 1, 1_000, "a whole number from 1 to 1,000"),
    "drain_timeout_s": ((int, float), 0, 86_400, "a number of seconds from 0 to 86,400"),
}
_BACKGROUND_SETTINGS = {"max_challenges": 0, "on_error": "warn"}


def split_options(chosen: Overrides) -> tuple[Pace, Overrides]:
    """The pace, and the settings with those that it implies. Raises `SettingsError`."""
    options: dict[str, Any] = dict(chosen)
    given = {name: options.pop(name) for name in _LIMITS if name in options}
    for name, value in given.items():
        kinds, low, high, expected = _LIMITS[name]
        is_of_kind = isinstance(value, kinds) and isinstance(value, bool) == (bool in kinds)
        if not (is_of_kind and low <= value <= high):
            raise SettingsError(f"{name} must be {expected}, not {value!r:.40}")
    pace = Pace(**given)
    for name, value in _BACKGROUND_SETTINGS.items() if pace.background else ():
        if options.get(name) not in (None, value):
            raise SettingsError(
                f"{name}={options[name]!r:.40} cannot go with background=True, which scores an "
                "answer that has been delivered already; leave one of them out"
            )
        options[name] = value
    return pace, cast(Overrides, options)


def sample_draw_of(turn: Turn) -> float:
    """A number below 1 that is the same for each of a turn's replies, in any process."""
    name = f"{turn.turn} {turn.session_id}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(name, digest_size=6).digest()) / 2**48
