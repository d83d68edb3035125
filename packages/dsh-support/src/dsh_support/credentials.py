"""Where keys are found and stored, and the type that keeps them out of sight."""

import io
import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NoReturn, TypeAlias

import msgspec

from .files import make_private_folder, write_atomically
from .live import LiveFile, SettingsError

KeySource: TypeAlias = Literal["environment", "stored", "project-env", "user-env"]

_log = logging.getLogger("dsh_support")
# Keys have lower-case letters, dashes or long unbroken runs; names of variables have none.
_REFERENCE = re.compile(r"(?=[A-Z_])[A-Z0-9]{0,24}(?:_[A-Z0-9]{0,24})*")
_LOOPBACK = re.compile(r"localhost|127(?:\.\d{1,3}){3}|::1")


class DamagedKeyError(SettingsError):
    """A key is there, but no header can carry it."""


class Key:
    """A secret that shows in no repr and refuses to be pickled."""

    __slots__ = ("_value", "source")

    def __init__(self, value: str, source: KeySource) -> None:
        self._value = value
        self.source = source

    def reveal(self) -> str:
        return self._value

    def redact(self, text: str) -> str:
        """The text without this key, for a server that echoes it."""
        return text.replace(self._value, "[key]")

    def __repr__(self) -> str:
        return f"<key from {self.source}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a key is never pickled")


class _Stored(msgspec.Struct):
    v: Literal[1]
    keys: dict[str, str]


class Credentials:
    """Looks a key up afresh each time: environment, stored file, project `.env`, user `.env`."""

    def __init__(self, home: Path, *, reads_project_env: bool = True) -> None:
        self.path = home / "credentials.json"
        self._sources: list[tuple[KeySource, Path, Callable[[str | None], Mapping[str, str]]]] = [
            ("stored", self.path, _parse_stored),
        ]
        if reads_project_env:
            with suppress(FileNotFoundError):  # A deployment may have removed the working folder.
                self._sources.append(("project-env", Path.cwd() / ".env", _parse_dotenv))
        self._sources.append(("user-env", home / ".env", _parse_dotenv))
        self._files: dict[KeySource, LiveFile[Mapping[str, str]]] = {}

    def find(self, reference: str) -> Key | None:
        """The key under a name, or None. Raises `SettingsError` for a damaged key or file."""
        if value := os.environ.get(reference, "").strip():
            return _checked(reference, Key(value, "environment"))
        for source, path, parse in self._sources:
            if source not in self._files:
                # A virtual environment is often a folder named `.env`. `Path.is_file` would raise
                # for a service that was started in a folder that it may not enter.
                if not os.path.isfile(path):  # noqa: PTH113
                    continue
                self._files[source] = LiveFile(path, parse, _log)
            if value := self._files[source].get().get(reference, "").strip():
                return _checked(reference, Key(value, source))
        return None

    def store(self, reference: str, value: str | None) -> None:
        """Save a key in the stored file, or remove it with None."""
        from filelock import FileLock

        make_private_folder(self.path.parent)
        with FileLock(f"{self.path}.lock", mode=0o600):
            keys = dict(LiveFile(self.path, _parse_stored, _log).get())
            if value is None:
                keys.pop(reference, None)
            else:
                keys[reference] = _checked(reference, Key(value.strip(), "stored")).reveal()
            write_atomically(self.path, msgspec.json.format(msgspec.json.encode(_Stored(1, keys))))


def check_reference(reference: str) -> None:
    """Raise `ValueError`, without echoing it, if a key seems to stand in place of its name."""
    if not _REFERENCE.fullmatch(reference):
        raise ValueError(
            "credentialRef must be the name of a variable, in capitals, such as MY_API_KEY, and "
            "never the key itself; put the key in that variable"
        )


def is_loopback(host: str) -> bool:
    return _LOOPBACK.fullmatch(host) is not None


def _checked(reference: str, key: Key) -> Key:
    if not (key.reveal().isascii() and key.reveal().isprintable()) or " " in key.reveal():
        raise DamagedKeyError(
            f"the key in {reference} ({key.source}) has a line break, a space or a non-ASCII "
            "character inside it; copy it again as one line"
        )
    return key


def _parse_stored(text: str | None) -> Mapping[str, str]:
    return {} if text is None else msgspec.json.decode(text, type=_Stored).keys


def _parse_dotenv(text: str | None) -> Mapping[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(text or "", newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value}
