"""Appending rows to the day's file. A ledger that cannot be written blocks nothing."""

import logging
from datetime import date
from pathlib import Path

import msgspec

from dsh_support.journal import DailyJournal

from .rows import Dispatch, Settled

_log = logging.getLogger("dsh_judgment")
_encode = msgspec.json.Encoder().encode


def ledger_folder(home: Path) -> Path:
    return home / "judgment-ledger"


def _complain(error: OSError) -> None:
    _log.warning("Calls go unrecorded until the ledger can be written: %s", error)


class LedgerWriter:
    def __init__(self, home: Path) -> None:
        self._journal = DailyJournal(ledger_folder(home), _complain, move_lag_s=1)

    def write(self, day: date, row: Dispatch | Settled) -> None:
        """`day` is that of the call's dispatch, so that its two rows share a file."""
        self._journal.append(day, _encode(row) + b"\n", same_file=type(row) is Settled)

    def close(self) -> None:
        self._journal.close()
