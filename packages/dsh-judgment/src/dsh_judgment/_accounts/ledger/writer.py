"""Where the ledger is kept, and the emitter that appends to it."""

import logging
from pathlib import Path

from dsh_support.accounts.emitter import Emitter


def ledger_folder(home: Path) -> Path:
    return home / "judgment-ledger"


def ledger_emitter(home: Path) -> Emitter:
    complaint = "Calls go unrecorded until the ledger can be written"
    return Emitter(logging.getLogger("dsh_judgment"), ledger_folder(home), complaint, move_lag_s=1)
