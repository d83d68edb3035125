"""Reading JSON Lines, or the items of one JSON array."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice

import msgspec

from dsh_support.rows import json_lines, row_error

from .source import LINES_SUFFIXES, Row, Source

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\w.+-]+')
_decode = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder()


def read_json(source: Source, *, has_columns: bool) -> Iterator[Row]:
    with closing(json_lines(source.path, source.encoding)) as lines:
        head = list(islice(lines, 2))
        lines_expected = source.suffix in LINES_SUFFIXES and not has_columns
        in_array = head and _opens_array(head[0][1], len(head) > 1 or lines_expected)
        texts = chain(head, lines)
        for line, text in _items(source, texts) if in_array else texts:
            try:
                row = Row(line, _decode(text), text)
            except (msgspec.DecodeError, RecursionError):
                row = _faulty_row(source, line, text)
            yield row


def _opens_array(first: str, may_be_a_row: bool) -> bool:
    """A row of JSON Lines can be a list too, but then it is whole on its line."""
    if not first.startswith("["):
        return False
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return True
    return not may_be_a_row


def _items(source: Source, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Each item's line and text. The whole array is held in memory."""
    parts, line = [], 1
    for number, part in lines:
        parts += ["\n" * (number - line), part]
        line = number
    text = "".join(parts)
    del parts

    def after_space(position: int) -> int:
        return match.end() if (match := _SPACE.match(text, position)) else position

    line, counted, position = 1, 0, after_space(text.index("[") + 1)
    try:
        while not text.startswith("]", position):
            line, counted = line + text.count("\n", counted, position), position
            _, end = _lenient.raw_decode(text, position)
            yield line, text[position:end]
            position = after_space(end)
            if text.startswith(",", position):
                position = after_space(position + 1)
            elif not text.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
        if position + 1 < len(text):
            raise json.JSONDecodeError("Extra data", text, after_space(position + 1))
    except (ValueError, RecursionError) as error:
        raise _not_json(source, getattr(error, "lineno", line), error) from None


def _faulty_row(source: Source, line: int, text: str) -> Row:
    """JSON that is whole, but that holds something no request can carry, spoils only that cell."""
    try:
        value = json.loads(text)
        cells = value.items() if isinstance(value, dict) else [("", value)]
        faults = {_mended(name): fault for name, cell in cells if (fault := _fault([name, cell]))}
        shown = _TOKEN.sub(_shown, text)
        return Row(line, _decode(shown), shown, faults)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _not_json(source, line, error) from None


def _fault(value: object) -> str | None:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        return "holds half of a character (a lone surrogate), as when an emoji is cut in two"
    except ValueError:
        return "holds NaN or an infinite number, which JSON cannot carry; write null"
    return None


def _shown(token: re.Match[str]) -> str:
    """Only what is spoiled is written anew, so that the row's numbers stay as they came."""
    if _fault(value := json.loads(token[0])) is None:
        return token[0]
    return json.dumps(_mended(value) if isinstance(value, str) else None)


def _mended(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def _not_json(source: Source, line: int, error: Exception) -> ValueError:
    if isinstance(error, RecursionError):
        return row_error(source.path, line, "is nested too deeply")
    cause = (
        f"is not valid JSON ({getattr(error, 'msg', error)}); the file must be JSON Lines, with "
        "one whole value on each line, or one JSON array"
    )
    if source.suffix not in (".json", *LINES_SUFFIXES):
        cause += ". If it is a table with a header, give --delimiter"
    return row_error(source.path, line, cause)
