"""A fitted judge's connection takes its model's name from its folder, which a new fit changes."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dsh_support.files import decode_text
from dsh_support.live import LiveFile, SettingsError

from .schema import Settings

MANIFEST = "judge.json"
THRESHOLDS = "thresholds.json"
NAME_PREFIX = "fitted-"

_log = logging.getLogger("dsh_judgment")


class _Named(msgspec.Struct):
    name: str


def _name_in(manifest: str | None) -> str | None:
    try:
        return msgspec.json.decode(manifest or "", type=_Named).name
    except msgspec.DecodeError:
        return None  # Asking will say what is wrong with the folder.


def staged_thresholds(folder: Path, name: str) -> Path:
    """Where a fit keeps a model's thresholds until the folder names that model."""
    return folder / f"thresholds-{name}.json"


def read_thresholds(folder: Path) -> bytes:
    """Those of the model that the folder names, even if its fit was killed before tidying up."""
    with suppress(FileNotFoundError, ValueError):
        if name := _name_in(decode_text((folder / MANIFEST).read_bytes())):
            return staged_thresholds(folder, name).read_bytes()
    return (folder / THRESHOLDS).read_bytes()


class FittedFolders:
    """Tells the present name in each connection's folder, for one `stat` each."""

    def __init__(self, connections: Iterable[Settings]) -> None:
        self.folders = {settings.folder for settings in connections if settings.folder}
        self._files: dict[str, LiveFile[str | None]] = {}

    def stamp(self) -> object:
        return list(map(self._name, self.folders))

    def with_name(self, settings: Settings) -> Settings:
        name = settings.folder and self._name(settings.folder)
        return replace(settings, model=name) if name else settings

    def _name(self, folder: str) -> str | None:
        if folder not in self._files:
            try:
                self._files[folder] = LiveFile(Path(folder, MANIFEST), _name_in, _log)
            except SettingsError:
                return None
        return self._files[folder].get()
