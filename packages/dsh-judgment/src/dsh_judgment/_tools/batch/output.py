"""A batch's output rows, as JSON Lines or as a table whose cells are never formulas."""

import csv
import io
import re
from typing import Any, assert_never

import msgspec

from dsh_judgment._answers.documents import usage_document
from dsh_judgment._answers.results import CallUsage
from dsh_judgment._questions.checks import option_text
from dsh_judgment_contract import Questions

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# A spreadsheet that expects semicolons ignores our quotes, and starts a cell after each semicolon
# or line break in a text. A + or - there is escaped only before ( or |, so bullets are kept.
_INNER_FORMULA = re.compile(r'(?<=[;\r\n])(?=[ \t"]*(?:[=@＝＠]|[+\-＋－][^;\r\n]*[(|]))')
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)*")
_LAST_COLUMNS = ("error.code", "error.message", "model", "usage.costUsd", "questionsDigest")
DIGEST_CHARS = 16
NO_USAGE = usage_document(CallUsage(None, None, 0, None))


class JsonLines:
    header = b""

    def __init__(self, digest: str) -> None:
        self._answered = b',"questionsDigest":"%b"}' % digest[:DIGEST_CHARS].encode()

    def line(self, number: int, row: Any, outcome: bytes) -> bytes:
        end = b"}" if outcome.startswith(b'{"error":') else self._answered
        given = msgspec.json.encode(row)
        return b'{"row":%d,"input":%b,%b%b\n' % (number, given, outcome[1:-1], end)


class Csv:
    """The input's columns, and then columns named by their paths in a JSON Lines row."""

    def __init__(
        self, delimiter: str, columns: list[str] | None, questions: Questions, digest: str
    ) -> None:
        self._columns = columns
        self._digest = digest[:DIGEST_CHARS]
        self._questions = questions
        self._paths = [*_answer_paths(questions), *(tuple(n.split(".")) for n in _LAST_COLUMNS)]
        self._text = io.StringIO()
        # All text is quoted, for a spreadsheet that splits at other separators besides ours.
        self._writer = csv.writer(self._text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        ours = [".".join(map(str, path)) for path in self._paths]
        theirs = ["input"] if columns is None else list(columns)
        for place, name in enumerate(theirs):
            if name == "row" or name in ours:
                while name == "row" or name in ours or name in theirs:
                    name = f"input.{name}"
                theirs[place] = name
        # Excel reads UTF-8 only after a BOM.
        self.header = "\ufeff".encode() + self._encode(["row", *theirs, *ours])

    def line(self, number: int, row: Any, document: bytes) -> bytes:
        given = [row] if self._columns is None else [row.get(name) for name in self._columns]
        outcome = msgspec.json.decode(document)
        if "error" in outcome:
            outcome["usage"] = outcome["error"]["usage"]
        else:
            outcome["questionsDigest"] = self._digest
            for name, question in self._questions.items():
                answer = outcome["answers"][name]
                if question["kind"] == "score" and (chances := answer.get("probabilities")):
                    answer["level"] = question["levels"][chances.index(max(chances))]
        return self._encode([number, *given, *(_at(outcome, path) for path in self._paths)])

    def _encode(self, values: list[Any]) -> bytes:
        self._text.seek(0)
        self._text.truncate()
        self._writer.writerow(map(cell_of, values))
        return self._text.getvalue().encode()


def _answer_paths(questions: Questions) -> list[tuple[Any, ...]]:
    paths: list[tuple[Any, ...]] = []
    for name, question in questions.items():
        if question["kind"] == "noul":
            fields: list[tuple[Any, ...]] = [("probability",)]
        elif question["kind"] == "choice":
            fields = [("optionId",)]
            fields += [("probabilities", option_text(option)) for option in question["options"]]
        elif question["kind"] == "score":
            fields = [("value",), ("level",)]
            fields += [("probabilities", level) for level in range(len(question["levels"]))]
        else:
            assert_never(question)
        paths += [("answers", name, *field) for field in [*fields, ("reason",)]]
    return paths


def _at(document: Any, path: tuple[Any, ...]) -> Any:
    for step in path:
        if document is None:
            break
        document = document[step] if isinstance(document, list) else document.get(step)
    return document


class _Written(str):
    """A number, spelled as it came. The writer does not quote what converts to a float."""

    def __float__(self) -> float:
        return float(str(self))


def cell_of(value: Any) -> Any:
    if isinstance(value, msgspec.Raw):
        return _Written(bytes(value).decode())
    if isinstance(value, dict | list | bool):
        value = msgspec.json.encode(value).decode()
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    text = _INNER_FORMULA.sub("'", value)
    return f"'{text}" if _FORMULA.match(value) else text
