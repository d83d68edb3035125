"""Changing some keys of the settings file, and leaving the rest as their owner wrote them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from dsh_reviewer._settings.schema import (
    KEYS,
    PAIR,
    BadSettingError,
    HostSettings,
    Settings,
    checked,
    log,
    parse_document,
    provider_named,
    resolve,
)
from dsh_reviewer._settings.sources import Sources
from dsh_support.files import make_private_folder, write_atomically
from dsh_support.live import LiveFile, SettingsError
from dsh_support.loopback import Token
from dsh_support.pages import RefusedError
from dsh_support.spelling import suggestion

# The others could send a key or tool results to a new place, or make the agent's host raise.
EDITABLE = ("enabled", "threshold", "maxChallenges", "maxReviewTokens", "timeoutMs", *PAIR, "keep")
LAST_GOOD = "the last good settings stay in force"
_LOCK_WAIT_S = 10


def read_document(path: Path) -> dict[str, Any]:
    """The file's content as it is now. Raises `SettingsError`."""
    return LiveFile(path, parse_document, log).get()


def unusable_keys(document: Mapping[str, Any], sources: Sources) -> list[str]:
    """The keys that the API can set, and whose values in the file are not in force."""
    unusable: list[str] = []
    for keys in (PAIR, *((key,) for key in EDITABLE if key not in PAIR)):
        if warnings_about({key: document[key] for key in keys if key in document}, sources):
            unusable += keys
    return unusable


def warnings_about(document: Mapping[str, Any], sources: Sources) -> list[str]:
    try:
        return resolve(sources.completed(document))[1]
    except ValueError as error:
        return [f"{error}; {LAST_GOOD}"]


def undefined_provider(settings: Settings, host: HostSettings) -> list[str]:
    """A warning if neither the settings nor the harness define the review model's provider."""
    try:
        if settings.review_provider and settings.review_provider not in host.providers:
            provider_named(settings.review_provider, settings)
    except BadSettingError as error:
        return [str(error)]
    return []


def edit(sources: Sources, changes: Mapping[str, object], *, has_token: bool) -> None:
    """Apply all the changes or none. A value of None removes its key.

    Raises `BadSettingError` for a bad change, `RefusedError` for a missing token, `SettingsError`
    if the file is broken in another way, and `OSError`.
    """
    values = {key: _checked_change(key, value) for key, value in changes.items()}
    path = sources.path
    make_private_folder(path.parent)
    with FileLock(f"{path}.lock", timeout=_LOCK_WAIT_S, mode=0o600):
        before = read_document(path)
        if any(map(values.get, PAIR)):
            # The file holds both or neither, and a variable or a patch row may give the other.
            shown = sources.completed(before)
            values = {key: shown[key] for key in PAIR if key in shown} | values
        after = {
            key: value
            for key, value in (before | values).items()
            if value is not None or key not in values
        }
        try:
            settings, _ = resolve(sources.completed(after))
        except ValueError as error:
            if isinstance(error, BadSettingError) and error.key in EDITABLE:
                raise
            raise SettingsError(f"{path}: {error}") from None
        if any(values[key] != (before.get(key) or None) for key in PAIR if key in values):
            if not has_token:
                message = f"the review model would change, and {Token.MISSING}"
                raise RefusedError(message, "reviewModel", 401)
            if problems := undefined_provider(settings, sources.host):
                raise BadSettingError("reviewProvider", problems[0])
        # A link is kept, and its target emptied, so that a dotfiles folder stays in step.
        if after or path.is_symlink():
            text = json.dumps(after, indent=2, ensure_ascii=False) + "\n"
            write_atomically(path, text.encode(errors="backslashreplace"))
        else:
            path.unlink(missing_ok=True)


def _checked_change(key: str, value: object) -> object:
    if key in EDITABLE:
        return checked(key, value)
    if key in KEYS:
        raise BadSettingError(key, f"{key} can be set only in the settings file")
    raise BadSettingError(key, f"unknown key {key!r}; {suggestion(key, EDITABLE)}")
