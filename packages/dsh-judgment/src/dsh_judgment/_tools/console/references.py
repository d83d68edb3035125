"""Which key a connection may use.

The rule: no edit lets a key reach an origin (scheme, host and port) that it was not given for.
"""

import re
from itertools import count
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

from dsh_judgment._config.checks import CheckedConfig
from dsh_judgment._config.presets import PRESETS
from dsh_judgment._config.schema import Connection, Settings
from dsh_support.credentials import Credentials, DamagedKeyError
from dsh_support.files import decode_text
from dsh_support.live import SettingsError
from dsh_support.vendors.urls import url_beside_key

from .forms import ConnectionForm, conflict

Origin: TypeAlias = tuple[str, str | None, int | None]

_ALLOTTED = re.compile(r"JUDGMENT_API_KEY_\d+")
_SETTINGS_SUFFIXES = (".toml", ".json", ".yaml", ".yml")


def origin(url: str | None) -> Origin:
    """Raises `ValueError` for a malformed host or port."""
    parts = urlsplit(url or "")
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def source_of(credentials: Credentials, reference: str | None) -> str:
    """A `KeySource`, or `none` without a reference, or `missing`, or `unusable`."""
    if reference is None:
        return "none"
    try:
        key = credentials.find(reference)
    except SettingsError:
        return "unusable"
    return key.source if key else "missing"


class References:
    """The names of keys, as they are used before an edit to one connection."""

    def __init__(self, before: CheckedConfig, name: str, path: Path, home: Path) -> None:
        self.credentials = Credentials(home)
        self._all = list(before.connections.values())
        self._old = before.connections.get(name)
        self._used_by_others = {each.credential_ref for each in self._all if each is not self._old}
        self._used_by_others |= {name for each in self._all for name in each.header_references}
        self._used_by_others |= _mentioned(home, besides=(path, self.credentials.path))

    def choose(self, form: ConnectionForm, new: Settings, preset: Connection) -> str | None:
        """The connection's reference after the edit."""
        old, written = self._old, origin(new.base_url)
        # Without an endpoint, a preset's own key goes where a variable beside it says.
        with_own_key = written if form.base_url else self._home_of(preset.credential_ref, new)
        keeps_own_key = old and old.credential_ref and old.credential_ref == preset.credential_ref
        reached = with_own_key if keeps_own_key else written
        stays = old is not None and self._reached_by(old) == reached
        if old and not stays and old.header_references:
            message = "its secret headers were given for the old address; change it in the file"
            raise conflict("baseUrl", message)
        kept = old.credential_ref if old and stays else None
        source = source_of(self.credentials, kept)
        if (form.key or form.remove_key) and source == "environment":
            message = f"the key comes from the environment variable {kept}; change it there"
            raise conflict("key", message)
        if (form.key or form.remove_key) and stays and reached != written:
            message = "a variable gives the endpoint only for the present key; type the endpoint"
            raise conflict("endpoint", message)
        if form.key:
            replaceable = kept and _ALLOTTED.fullmatch(kept) and kept not in self._used_by_others
            return kept if replaceable and source in ("stored", "missing") else self._allot()
        if form.remove_key:
            return None
        return kept if stays else self._of_vendor(with_own_key, preset)

    def unused(self, kept: str | None = None) -> str | None:
        """The name of the stored key to clear, unless the connection or anything else uses it."""
        reference = self._old.credential_ref if self._old else None
        # `Client.preset` reads a vendor's usual name without any settings naming it.
        in_use = {kept, *self._used_by_others, *(each.credential_ref for each in PRESETS.values())}
        if not reference or reference in in_use or not self.credentials.path.exists():
            return None
        return None if self._is_unset(reference) else reference

    def _allot(self) -> str:
        # A connection that names an unset key would pick up whatever is stored under that name.
        named = self._used_by_others | {each.credential_ref for each in self._all}
        names = (f"JUDGMENT_API_KEY_{number}" for number in count(1))
        return next(name for name in names if name not in named and self._is_unset(name))

    def _is_unset(self, reference: str) -> bool:
        """Raises `SettingsError` if a file of keys cannot be read, since it may hold any name."""
        try:
            return self.credentials.find(reference) is None
        except DamagedKeyError:
            return False

    def _of_vendor(self, reached: Origin, preset: Connection) -> str | None:
        """The preset's own reference, if this and every other use of it is where it belongs."""
        reference = preset.credential_ref
        uses = {self._reached_by(each) for each in self._all if each.credential_ref == reference}
        return reference if {reached, *uses} == {self._home_of(reference, preset)} else None

    def _reached_by(self, settings: Settings) -> Origin:
        return self._home_of(settings.credential_ref if settings.followed_path else None, settings)

    def _home_of(self, reference: str | None, default: Settings | Connection) -> Origin:
        """That of a variable such as `OPENAI_BASE_URL`, if one is set for this key."""
        try:
            url = url_beside_key(reference or "", None, self.credentials, allow_insecure_http=True)
        except SettingsError:
            return origin(None)
        return origin(url or default.base_url)


def _mentioned(home: Path, besides: tuple[Path, ...]) -> set[str]:
    """The allotted names in the home folder's other settings, which share the stored keys."""
    skipped = {path.resolve() for path in besides}
    names = set()
    for path in home.glob("*"):
        if path.suffix in _SETTINGS_SUFFIXES and path.is_file() and path.resolve() not in skipped:
            try:
                names.update(_ALLOTTED.findall(decode_text(path.read_bytes())))
            except ValueError as error:
                raise SettingsError(f"{path}: {error}") from None
    return names
