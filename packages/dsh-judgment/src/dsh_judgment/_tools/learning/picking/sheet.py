"""The file that a person labels: its columns, and writing it without losing anyone's labels."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from dsh_judgment._answers.kinds import Label
from dsh_judgment._questions.content import as_text, encode
from dsh_judgment._tools.batch.output import cell_of
from dsh_judgment._tools.learning.fitting.files import INFORMATIVE, PICKED, RANDOM, SUGGESTED
from dsh_judgment._tools.learning.fitting.rows import Dataset, Item
from dsh_judgment._tools.learning.labels import NO_MEMBER, members_of
from dsh_support.files import write_atomically
from dsh_support.rows import RowError
from dsh_support.tables import LINES_SUFFIXES, SEPARATORS, Row, find_name


class Sheet:
    """Raises `RowError` or `OSError` at once if the rows could not be written to `path`."""

    def __init__(self, data: Dataset, path: Path | None) -> None:
        self._data = data
        self._path = path
        names = {name: None for file in data.files if not all(file.marks) for name in file.names}
        self._own = [name for name in names if find_name(name, data.labels.values()) is None]
        if clash := find_name(PICKED, [*names, *data.labels.values()]):
            raise RowError(f"`pick` adds a column {PICKED!r}, so rename your own {clash!r}")
        self._check_path()

    def row(self, item: Item, guesses: Mapping[str, Label], *, random: bool) -> dict[str, Any]:
        own = Row(0, item.cells)
        row = {name: own.cell(name) for name in self._own}
        for name, column in self._data.labels.items():
            row[column] = self._spell(name, item.labels)
            row[SUGGESTED + name] = self._spell(name, guesses)
        return row | {PICKED: RANDOM if random else INFORMATIVE}

    def save(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._path is None:
            return
        self._check_path()  # Somebody may have saved labels there meanwhile.
        if (delimiter := SEPARATORS.get(self._path.suffix.lower())) is None:
            write_atomically(self._path, b"".join(encode(row) + b"\n" for row in rows))
            return
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(cell_of, line) for line in (rows[0], *(row.values() for row in rows)))
        # Excel reads UTF-8 only after a BOM.
        write_atomically(self._path, text.getvalue().encode("utf-8-sig"))

    def _spell(self, name: str, labels: Mapping[str, Label]) -> str:
        """A label as it is read back, or nothing if there is none."""
        if members := members_of(name, self._data.questions):
            if not any(question in labels for question in members.values()):
                return ""
            listed = [member for member, question in members.items() if labels.get(question)]
            if all(member.replace(" ", "_").isidentifier() for member in members):
                return "; ".join(listed) or ("[]" if find_name(NO_MEMBER, members) else NO_MEMBER)
            return msgspec.json.encode(listed).decode()
        question, label = self._data.questions[name], labels.get(name, "")
        if isinstance(label, bool):
            return "yes" if label else "no"
        if isinstance(label, int) and question["kind"] == "score":
            return as_text(question["levels"][label])
        return str(label)

    def _check_path(self) -> None:
        if (path := self._path) is None:
            return
        if path.suffix.lower() not in (*SEPARATORS, *LINES_SUFFIXES):
            raise RowError(f"{path}: the picked rows are written as .csv, .tsv or .jsonl")
        # Any cell of an earlier round may hold somebody's work, so no file is replaced.
        if path.exists() and path.stat().st_size:
            raise FileExistsError(
                f"{path} exists, and any labels in it would be overwritten; "
                "choose another name for this round, or delete that file"
            )
