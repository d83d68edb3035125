"""Encoding the rows. `pick` keeps its vectors, so that no later round encodes a row again.

Each window is stored under a digest of its tokens, so the file holds no text.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import msgspec
import numpy as np

from dsh_judgment._backends.fitted.arrays import Floats
from dsh_judgment._backends.fitted.encoder import Encoder, Reading
from dsh_judgment._backends.fitted.windows import Ids
from dsh_support.files import home_folder, make_private_folder

from . import ProgressCallback


def read_texts(
    encoder: Encoder, texts: Sequence[str], progress: ProgressCallback, *, keep: bool
) -> list[Reading]:
    """Vectors that were kept earlier are used, whether or not new ones are. Raises `OSError`."""
    path = home_folder() / "judgment-vectors" / f"{_digest(encoder.usage)}.sqlite"

    def embed(database: sqlite3.Connection, windows: list[Ids]) -> list[dict[Ids, Floats]]:
        query = "SELECT vector FROM vectors WHERE digest = ?"
        found = ((ids, database.execute(query, [_digest(ids)]).fetchone()) for ids in windows)
        vectors = {ids: np.frombuffer(row[0], dtype="<f4") for ids, row in found if row}
        for batch in encoder.network.embed([ids for ids in windows if ids not in vectors]):
            vectors.update(batch)
            if keep:
                rows = [(_digest(ids), each.astype("<f4").tobytes()) for ids, each in batch.items()]
                with database:
                    database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            progress("reading", len(vectors), len(windows))
        return [vectors]

    if keep:
        make_private_folder(path.parent)
    location = path if keep or path.exists() else ":memory:"
    try:
        with closing(sqlite3.connect(location, timeout=60)) as database:
            database.execute("PRAGMA synchronous = OFF")  # All of it can be computed again.
            database.execute("CREATE TABLE IF NOT EXISTS vectors (digest PRIMARY KEY, vector)")
            return encoder.read(texts, partial(embed, database))
    except sqlite3.Error as error:
        raise OSError(
            f"{path} cannot be used ({error}); it is only a cache, so delete it"
        ) from error


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]
