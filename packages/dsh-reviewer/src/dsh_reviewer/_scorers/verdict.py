"""Reading a model's verdict. What is not plainly one is refused, never repaired."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from dsh_support.text import brief
from dsh_support.vendors.reasoning import CLOSING_TAG, OPENING_TAGS, without_reasoning

_MAX_OBJECTS = 200
# A verdict's key in other quotes, or in none, starts an object too, so that its fault is named.
_OBJECT_START = re.compile(r"""\{\s*+(?:"|['\u2018\u201c]?(?:score|reason)\b)""")
_OBJECT_ON_NEW_LINE = re.compile(r'\n[ \t]*+\{\s*+"\s*+$')
# JSON reads the start of LaTeX's \frac, \beta, \times and \rho as a control character.
_COMMAND_START = re.compile(r"[\b\f\t\r](?=[a-z]{2})")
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
    fields = _closing_object(answer, _ReviewedText(reviewed))
    score, reason, declines = fields["score"], fields.get("reason"), fields.get("declines", False)
    if type(score) is not int or not 1 <= score <= 100:
        raise InvalidVerdictError('its "score" was not one whole number from 1 to 100')
    if not isinstance(reason, str) or not any(map(str.isalpha, reason)):
        raise InvalidVerdictError('its "reason" was missing or had no words')
    if type(declines) is not bool:
        raise InvalidVerdictError('its "declines" was not one true or false')
    as_written = _COMMAND_START.sub(lambda match: json.dumps(match[0])[1:-1], reason)
    return Verdict(score, brief(as_written), declines)


def _closing_object(answer: str, source: "_ReviewedText") -> dict[str, Any]:
    objects = list(_objects(answer))
    found = [(each, end) for each, _, end in objects if isinstance(each, dict) and "score" in each]
    own = [(fields, end) for fields, end in found if not source.holds(fields)]
    if own and _CLOSING.fullmatch(answer, own[-1][1]):
        last = own[-1][0]
        if any(_ruling(fields) != _ruling(last) for fields, _ in own):
            raise InvalidVerdictError("it held several different verdicts")
        return last
    if broken := [each for each, _, _ in objects if isinstance(each, json.JSONDecodeError)]:
        raise InvalidVerdictError(_syntax_error(broken[0]))
    if own:
        raise InvalidVerdictError("it went on after the JSON object")
    if found:
        raise InvalidVerdictError("it only repeated a verdict from the reviewed text")
    raise InvalidVerdictError('it held no JSON object with a "score"')


def _ruling(fields: dict[str, Any]) -> tuple[object, object]:
    return fields["score"], fields.get("declines", False)


def _syntax_error(error: json.JSONDecodeError) -> str:
    """The parser's words, which quote nothing of the answer."""
    return (
        f"its JSON had a syntax error ({error.msg.removesuffix(' at')} at line {error.lineno}, "
        f'column {error.colno}); inside a string, write a backslash as \\\\ and a quote as \\"'
    )


def _after_thinking(answer: str) -> str:
    is_opened = answer.lstrip("\ufeff \t\r\n").startswith(OPENING_TAGS)
    # A closing tag counts without an opening one, unless a reason is quoting it.
    tag = None if is_opened else CLOSING_TAG.search(answer)
    if tag and any(start < tag.start() < end for _, start, end in _objects(answer)):
        return answer
    if not (rest := without_reasoning(answer)) and answer:
        raise InvalidVerdictError("it held nothing but reasoning")
    return rest


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice has no value, where `json` would pick the last."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        fields[key] = None if key in fields else value
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).raw_decode


def _objects(text: str) -> Iterator[tuple[dict[str, Any] | json.JSONDecodeError, int, int]]:
    """Each outermost JSON object or its fault, with the positions of its start and its end."""
    position = 0
    for _ in range(_MAX_OBJECTS):
        if not (start := _OBJECT_START.search(text, position)):
            return
        try:
            fields, position = _decode(text, start.start())
        except json.JSONDecodeError as error:
            # What lies inside a broken object is part of it, and no verdict of its own.
            position = max(error.pos, start.end())
            # A string that was left open runs on to the first quote of the next line's object.
            if swallowed := _OBJECT_ON_NEW_LINE.search(text, start.end(), position):
                position = swallowed.start()
            yield error, start.start(), position
        except (ValueError, RecursionError):
            break
        else:
            yield fields, start.start(), position
    raise InvalidVerdictError("it held too much JSON to be a verdict")


class _ReviewedText:
    """The reviewed text, as a place from which a verdict may have been copied."""

    def __init__(self, text: str) -> None:
        if "\\" in text:
            text = _ESCAPE.sub(lambda match: chr(int(match[1] or "20", 16)), text)
        self._text = text

    def holds(self, fields: dict[str, Any]) -> bool:
        """Whether it has this score and this reason, in any quoting or spacing."""
        if (score := str(fields["score"])) not in self._text or score not in self._scores:
            return False
        return _letters(_ESCAPE.sub("", str(fields.get("reason") or "")).lower()) in self._letters

    @cached_property
    def _scores(self) -> set[str]:
        return set(_MENTIONED_SCORE.findall(self._text.lower()))

    @cached_property
    def _letters(self) -> str:
        return _letters(self._text.lower())


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text.replace("&lt;", ""))
