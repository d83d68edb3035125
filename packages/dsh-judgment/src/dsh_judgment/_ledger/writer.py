"""Appending rows to the day's file. A ledger that cannot be written blocks nothing."""

import logging
from datetime import date
from pathlib import Path

import msgspec

from dsh_support.journal import Journal

from .rows import Dispatch, Settled

_log = logging.getLogger("dsh_judgment")
_encode = msgspec.json.Encoder().encode


def ledger_folder(home: Path) -> Path:
    return home / "judgment-ledger"


class LedgerWriter:
    def __init__(self, home: Path) -> None:
        self._folder = ledger_folder(home)
        self._current: tuple[date, Journal] | None = None
        self._failing = False

    def write(self, day: date, row: Dispatch | Settled) -> None:
        """`day` is that of the call's dispatch, so that its two rows share a file."""
        current = self._current
        if current is None or current[0] != day:
            current = self._current = (day, Journal(self._folder / f"{day}.jsonl", move_lag_s=1))
        try:
            current[1].append(_encode(row) + b"\n", same_file=type(row) is Settled)
        except OSError as error:
            if not self._failing:
                _log.warning("Calls go unrecorded until the ledger can be written: %s", error)
            self._failing = True
        else:
            self._failing = False

    def close(self) -> None:
        if self._current is not None:
            self._current[1].close()
