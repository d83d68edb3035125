"""What all the requests of one transport, proxy or guard share."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypedDict, Unpack

from dsh_judgment_contract import AsyncJudge, Judge
from dsh_policy._accounts.events import DecisionEmitter
from dsh_policy._decision import Decision
from dsh_policy._detector.detector import Detector, default_detector
from dsh_policy._settings import (
    Settings,
    logger,
    settings_from_mapping,
    settings_from_text,
    settings_variables,
)
from dsh_support.accounts.attribution import Attribution, checked
from dsh_support.files import StrPath, home_folder
from dsh_support.live import LiveFile


class Options(TypedDict, total=False):
    """The keywords of `transport`, `guard` and `aguard`."""

    settings: Settings | Mapping[str, object] | None
    """Used in place of `config.json`. A mapping is spelled like the file."""
    judge: Judge | AsyncJudge | None
    """Asked before the first retry. Without one, every refusal in the text is retried."""
    on_decision: Callable[[Decision], object] | None
    """Called once for each request, before its first chunk is delivered."""
    detector: Detector | None
    """Used in place of the built-in detector, to add a language or a rule."""
    attribution: Mapping[str, str] | None
    """Whose requests these are, for your own accounts. It is never sent."""
    home: StrPath | None
    """Used in place of `$DSH_HOME`."""


class Folder:
    """The files in `$DSH_HOME/policy`. Each is first read when it is first needed."""

    def __init__(self, home: Path) -> None:
        self._path = home / "policy"
        self.emitter = DecisionEmitter(home)

    @functools.cached_property
    def config(self) -> LiveFile[Settings]:
        parse = functools.partial(settings_from_text, settings_variables())
        return LiveFile(self._path / "config.json", parse, logger)

    @functools.cached_property
    def text(self) -> LiveFile[str]:
        path = self._path / "policy-sys.txt"

        def parse(text: str | None) -> str:
            text = re.sub("\r\n?", "\n", text or "").strip()
            if not text:
                logger.warning("Nothing is appended, because %s is missing or empty", path)
            return text

        return LiveFile(path, parse, logger)


shared_folder = functools.lru_cache(maxsize=8)(Folder)
"""For guards, which last one request, yet must remember the last good settings."""


class Policy:
    def __init__(self, open_folder: Callable[[Path], Folder], **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            valid = ", ".join(Options.__annotations__)
            raise TypeError(f"unexpected keyword {min(unknown)!r}; use one of: {valid}")
        self.folder = open_folder(home_folder(options.get("home")))
        self.judge = options.get("judge")
        self.detector = options.get("detector") or default_detector()
        attribution = options.get("attribution")
        self.attribution: Attribution | None = None if attribution is None else checked(attribution)
        self.on_decision = options.get("on_decision")
        given = options.get("settings")
        if not isinstance(given, Settings | Mapping | None):
            raise TypeError(
                f"settings must be a Settings or a mapping, not {type(given).__name__}; "
                "to read config.json from another folder, pass home="
            )
        if self.judge is not None and not hasattr(self.judge, "ask"):
            raise TypeError(f"judge must be a Judge, not {type(self.judge).__name__}")
        self._fixed = settings_from_mapping(given) if isinstance(given, Mapping) else given
        self.settings()  # A file that is broken at the start is an error now.

    def settings(self) -> Settings:
        return self._fixed or self.folder.config.get()
