"""`policy.log`: one JSON line for each retry and each decision, in bounded space."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from dsh_policy._settings import logger
from dsh_support.journal import Journal

# The log and its one predecessor stay under 256 KiB together, with room for racing writers.
_ROTATE_AT_BYTES = 120 * 2**10


def log_path(home: Path) -> Path:
    return home / "policy" / "policy.log"


class Log:
    def __init__(self, path: Path, before_erasing: Callable[[Path], None]) -> None:
        self._journal = Journal(path)
        self._before_erasing = before_erasing
        self._has_complained = False

    def write(self, event: str, fields: dict[str, object]) -> None:
        """A log that cannot be written complains once, and blocks nothing."""
        row = {"v": 1, "at": datetime.now(UTC), "event": event, **fields}
        try:
            if self._is_full():
                self._rotate()
            self._journal.append(msgspec.json.encode(row) + b"\n")
        except OSError as error:
            if not self._has_complained:
                self._has_complained = True
                logger.warning("%s cannot be written: %s", self._journal.path, error)

    def _is_full(self) -> bool:
        with suppress(FileNotFoundError):
            return self._journal.path.stat().st_size >= _ROTATE_AT_BYTES
        return False

    def _rotate(self) -> None:
        from filelock import FileLock

        path = self._journal.path
        with FileLock(f"{path}.lock", timeout=1):
            if self._is_full():
                self._journal.close()
                self._before_erasing(older := Path(f"{path}.1"))
                path.replace(older)
