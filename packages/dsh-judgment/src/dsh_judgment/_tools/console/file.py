"""The settings file: read and checked, then written back whole."""

import hashlib
import stat
import tomllib
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeAlias

from dsh_judgment._config.checks import check_config
from dsh_judgment._config.formats import parse_document
from dsh_support.files import decode_text, write_atomically
from dsh_support.live import SettingsError
from dsh_support.pages import RefusedError

from .layout import rewrite

Draft: TypeAlias = dict[str, Any]


class SettingsFile:
    """The file as it is now, which may be not at all. Raises `SettingsError` if it is broken."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exists = path.exists()
        try:
            self._text = decode_text(path.read_bytes()) if self.exists else ""
            self._document: Draft = parse_document(self._text, path)
            self.checked = check_config(self._document)
        except ValueError as error:
            raise SettingsError(f"{path}: {error}") from None
        self.revision = hashlib.sha256(self._text.encode()).hexdigest()
        self.draft = deepcopy(self._document)

    def edited(self) -> bytes:
        """The file's content, changed to say what the draft says."""
        text = rewrite(self._text.replace("\r\n", "\n"), self._document, self.draft)
        # What was checked is the draft, so the text must mean exactly that.
        if _without_empty_sections(tomllib.loads(text)) != _without_empty_sections(self.draft):
            raise RefusedError(f"this change does not fit the layout of {self.path}; edit the file")
        return (text.replace("\n", "\r\n") if "\r\n" in self._text else text).encode()

    def write(self, content: bytes) -> None:
        # The agents that read this file may run as another user.
        mode = stat.S_IMODE(self.path.stat().st_mode) if self.exists else 0o600
        # Clients take a file with no bytes for one that is still being saved.
        write_atomically(self.path, content or b"\n")
        self.path.chmod(mode)


def _without_empty_sections(document: Draft) -> Draft:
    return {key: value for key, value in document.items() if value != {}}
