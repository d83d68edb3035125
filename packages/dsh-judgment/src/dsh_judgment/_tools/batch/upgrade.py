"""Taking over a progress file of version 1, whose table `outcomes` goes by each row's position.

A position means something only if the input still begins with the rows that the job was about,
which its digest shows. Otherwise an outcome is found by its request's fingerprint. Outcomes that
no row has claimed stay, in case their rows come back.
"""

import hashlib
from collections.abc import Callable

import msgspec

from dsh_support.tables import Row

from .progress import FAILED, ProgressFile
from .spool import Spool

_FINGERPRINT = (
    "coalesce(json_extract(CAST(outcome AS TEXT), '$.fingerprint'),"
    " json_extract(CAST(outcome AS TEXT), '$.error.fingerprint'))"
)


def has_positions(progress: ProgressFile) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'outcomes'"
    return bool(progress.database.execute(query).fetchall())


def adopt(
    progress: ProgressFile,
    spool: Spool,
    input_digest: str | None,
    fingerprint_of: Callable[[Row], str],
) -> None:
    """Give `input_digest` only if the questions, the model and the column are unchanged."""
    unmoved = _rows_digested(spool, input_digest) if input_digest else 0
    with progress.database as database:
        database.execute(f"CREATE INDEX IF NOT EXISTS fingerprints ON outcomes ({_FINGERPRINT})")
        for position, entry in enumerate(spool):
            if position < unmoved:
                where, value = "row = ?", [str(position)]
            elif entry.key and not progress.find(entry.key):
                where, value = f"{_FINGERPRINT} = ?", [fingerprint_of(entry.row)]
            else:
                continue
            # Among rows with one state, an answer is better than a failure.
            database.execute(
                f"INSERT INTO states SELECT ?, again, outcome FROM outcomes WHERE {where} AND ? "
                "ON CONFLICT (key) DO UPDATE SET again = excluded.again, outcome = excluded.outcome"
                f" WHERE {FAILED}",
                [entry.key, *value, bool(entry.key)],
            )
            database.execute(f"DELETE FROM outcomes WHERE {where}", value)
        if not database.execute("SELECT 1 FROM outcomes LIMIT 1").fetchall():
            database.execute("DROP TABLE outcomes")


def _rows_digested(spool: Spool, wanted: str) -> int:
    digest = hashlib.sha256()
    for count, entry in enumerate(spool, 1):
        digest.update(msgspec.json.encode(entry.row.value) + b"\n")
        if digest.hexdigest() == wanted:
            return count
    return 0
