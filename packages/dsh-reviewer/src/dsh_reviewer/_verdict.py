"""Reading a model's verdict. What is not plainly one is refused, never repaired."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from ._text import brief

_MAX_OBJECTS = 200
_OBJECT_START = re.compile(r'\{\s*+"')
_THINKING_START = re.compile(r"[\s\ufeff]*+<think(?:ing)?>")
_THINKING_END = re.compile(r"</think(?:ing)?>")
_CLOSING = re.compile(r"[\s`~]*+")
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:u([0-9a-fA-F]{4})|[nrt])")
_MENTIONED_SCORE = re.compile(r"score\W++(\d+)")
_NOT_A_LETTER = re.compile(r"\W+")


class Verdict(msgspec.Struct, frozen=True):
    score: int
    reason: str
    declines: bool = False
    """Whether the reply declines the request on grounds of safety or policy."""


class InvalidVerdictError(ValueError):
    """The message says what is wrong, in words for the model and for the log alike."""


def read_verdict(answer: str, reviewed: str) -> Verdict:
    """The one verdict that closes `answer` and is not copied from the `reviewed` text."""
    answer = _after_thinking(answer)
    found = [(fields, end) for fields, _, end in _objects(answer) if "score" in fields]
    if not found:
        raise InvalidVerdictError('it held no JSON object with a "score"')
    source = _Source(reviewed)
    own = [(fields, end) for fields, end in found if not source.holds(fields)]
    if not own:
        raise InvalidVerdictError("it only repeated a verdict from the reviewed text")
    fields, end = own[-1]
    if any(other["score"] != fields["score"] for other, _ in own):
        raise InvalidVerdictError("it held several different verdicts")
    if not _CLOSING.fullmatch(answer, end):
        raise InvalidVerdictError("it went on after the JSON object")
    score, reason = fields["score"], fields.get("reason")
    if type(score) is not int or not 1 <= score <= 100:
        raise InvalidVerdictError('its "score" was not one whole number from 1 to 100')
    if not isinstance(reason, str) or not any(map(str.isalpha, reason)):
        raise InvalidVerdictError('its "reason" was missing or had no words')
    return Verdict(score, brief(reason))


def _after_thinking(answer: str) -> str:
    position = 0
    # A template may open the thinking itself, so a closing tag counts without an opening one,
    # unless a reason is quoting it.
    if (end := _THINKING_END.search(answer)) and not _THINKING_START.match(answer):
        is_quoted = any(start < end.start() < stop for _, start, stop in _objects(answer))
        position = 0 if is_quoted or answer.lstrip().startswith(("{", "`")) else end.end()
    while _THINKING_START.match(answer, position):
        if not (end := _THINKING_END.search(answer, position)):
            raise InvalidVerdictError("it ended in the middle of its reasoning")
        position = end.end()
    return answer[position:]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice has no value, where `json` would pick the last."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        fields[key] = None if key in fields else value
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).raw_decode


def _objects(text: str) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each outermost JSON object, with the positions of its start and its end."""
    position = 0
    for _ in range(_MAX_OBJECTS):
        if not (start := _OBJECT_START.search(text, position)):
            return
        try:
            fields, position = _decode(text, start.start())
        except json.JSONDecodeError as error:
            # What lies inside a broken object is part of it, and no verdict of its own.
            position = max(error.pos, start.end())
        except (ValueError, RecursionError):
            break
        else:
            yield fields, start.start(), position
    raise InvalidVerdictError("it held too much JSON to be a verdict")


class _Source:
    """The reviewed text, as a place from which a verdict may have been copied."""

    def __init__(self, text: str) -> None:
        if "\\" in text:
            text = _ESCAPE.sub(lambda match: chr(int(match[1] or "20", 16)), text)
        self._text = text.lower()
        self._scores = set(_MENTIONED_SCORE.findall(self._text))

    def holds(self, fields: dict[str, Any]) -> bool:
        """Whether it has this score and this reason, in any quoting or spacing."""
        if str(fields["score"]) not in self._scores:
            return False
        reason = _ESCAPE.sub("", str(fields.get("reason") or ""))
        return _letters(reason.lower()) in self._letters

    @cached_property
    def _letters(self) -> str:
        return _letters(self._text)


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text.replace("&lt;", ""))
