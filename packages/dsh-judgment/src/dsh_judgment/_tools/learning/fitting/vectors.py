"""The vectors that `pick` has computed, kept so that no later round encodes a row again."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

import msgspec
import numpy as np

from dsh_judgment._backends.fitted.arrays import Floats
from dsh_judgment._backends.fitted.encoder import Encoder
from dsh_judgment._backends.fitted.windows import Ids
from dsh_support.files import home_folder, make_private_folder


class _Vectors:
    """Each window is stored under a digest of its tokens, so the file holds no text."""

    def __init__(self, database: sqlite3.Connection, may_add: bool) -> None:
        self._database = database
        self._may_add = may_add

    def find(self, windows: Iterable[Ids]) -> dict[Ids, Floats]:
        query = "SELECT vector FROM vectors WHERE digest = ?"
        found = ((ids, self._database.execute(query, [_digest(ids)]).fetchone()) for ids in windows)
        return {ids: np.frombuffer(row[0], dtype="<f4") for ids, row in found if row}

    def add(self, vectors: Mapping[Ids, Floats]) -> None:
        if self._may_add:
            rows = [(_digest(ids), each.astype("<f4").tobytes()) for ids, each in vectors.items()]
            with self._database:
                self._database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


@contextmanager
def saved_vectors(encoder: Encoder, *, may_add: bool) -> Iterator[_Vectors | None]:
    """None if there are none and none may be added. Raises `OSError`."""
    path = home_folder() / "judgment-vectors" / f"{_digest(encoder.usage)}.sqlite"
    if not may_add and not path.exists():
        yield None
        return
    make_private_folder(path.parent)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("PRAGMA synchronous = OFF")  # All of it can be computed again.
            database.execute("CREATE TABLE IF NOT EXISTS vectors (digest PRIMARY KEY, vector)")
            yield _Vectors(database, may_add)
    except sqlite3.Error as error:
        raise OSError(
            f"{path} cannot be used ({error}); it is only a cache, so delete it"
        ) from error
