"""The rules that a batch must pass before it is sent, and its checked form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import chain
from operator import is_
from typing import Any, Literal, TypeAlias, final

import msgspec

from dsh_judgment._errors import bad_request
from dsh_judgment_contract import (
    MAX_CHOICE_OPTIONS,
    MAX_SCORE_LEVELS,
    MIN_CHOICE_OPTIONS,
    MIN_SCORE_LEVELS,
    Content,
    JudgmentError,
)
from dsh_support.spelling import suggestion

from .content import NotJsonError, check_content, encode

# A checked question is spelled as in `system-one`, so that protocol encodes it as it stands.


@final
class CheckedNoul(msgspec.Struct, tag="noul", omit_defaults=True, gc=False):
    instructions: Content
    criteria: dict[str, Content] | None = None
    """The meanings of `true` and `false` that were given."""


@final
class CheckedChoice(msgspec.Struct, tag="choice", gc=False):
    instructions: Content
    criteria: dict[str, Content | None]
    """The options, by the text of their ids."""


@final
class CheckedScore(msgspec.Struct, tag="score", gc=False):
    instructions: Content
    criteria: tuple[Content, ...]
    """The levels."""


Checked: TypeAlias = CheckedNoul | CheckedChoice | CheckedScore


class Batch(msgspec.Struct):
    """A snapshot of the caller's questions, which later edits to them do not reach."""

    checked: dict[str, Checked]
    questions: dict[str, Any]
    """The caller's own objects."""
    option_ids: dict[str, dict[str, Any]]
    """For each choice whose ids are not plain text: the caller's id, by its text."""
    option_counts: set[int]
    """How many options or levels the questions have, for the ledger."""
    encoded: dict[object, msgspec.Raw] = {}
    only_text: bool = True
    """No prompt or description is a mapping or a list."""

    def encode_once(self, spell: "Callable[[Batch], object]") -> msgspec.Raw:
        """The questions as a protocol spells them, kept for the next call with this batch."""
        if spell not in self.encoded:
            self.encoded[spell] = msgspec.Raw(encode(spell(self)))
        return self.encoded[spell]


_Kind: TypeAlias = Literal["noul", "choice", "score"]
DETAIL_KEY: dict[_Kind, str] = {"noul": "criteria", "choice": "options", "score": "levels"}
_PLAIN_TEXT = frozenset({str})
_TEXT_OR_NONE = frozenset({str, type(None)})
_MAX_REMEMBERED = 32


def option_text(option: str | Enum) -> str:
    """An option's id as the model sees it."""
    if isinstance(option, Enum):
        return option.value if isinstance(option.value, str) else str(option.name)
    return str.__str__(option)


class _Remembered:
    """A batch that passed, with a copy of its questions to tell whether they have changed since."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._copy = {name: dict(question) for name, question in batch.questions.items()}
        self._mappings: list[tuple[str, str]] = []
        for name, question in self._copy.items():
            field = DETAIL_KEY[question["kind"]]
            if isinstance(detail := question.get(field), Mapping):
                question[field] = dict(detail)
                self._mappings.append((name, field))
            elif detail is not None and type(detail) is not tuple:
                question[field] = list(detail)
        self._keys = list(self._keys_in(self._copy))

    def matches(self, questions: dict[str, Any]) -> bool:
        try:
            # Equal mappings may differ in order, or have a StrEnum where the other has its text.
            return self._copy == questions and all(map(is_, self._keys, self._keys_in(questions)))
        except (TypeError, ValueError):  # from comparing something exotic, such as an array
            return False

    def _keys_in(self, questions: dict[str, Any]) -> Iterable[object]:
        return chain.from_iterable([questions[name][field] for name, field in self._mappings])


_remembered: dict[tuple[object, ...], _Remembered] = {}


def check_questions(questions: object) -> Batch:
    """Most programs ask the same of many states, so recent batches are not checked again."""
    if type(questions) is not dict:
        return _check(questions)
    names = (*questions, *map(type, questions))  # A StrEnum equals its text.
    if (known := _remembered.get(names)) and known.matches(questions):
        old = known.batch
        return Batch(old.checked, dict(questions), old.option_ids, old.option_counts, old.encoded)
    batch = _check(questions)
    # Structured content could change unnoticed, since equality ignores order and 1 == True.
    if batch.only_text:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[names] = _Remembered(batch)
    return batch


def _check(questions: object, max_options: int = MAX_CHOICE_OPTIONS) -> Batch:
    if not isinstance(questions, Mapping) or not questions:
        detail = 'give at least one question, in a mapping such as {"urgent": noul(...)}'
        raise bad_request("questions-nonempty", None, detail)
    batch = Batch({}, dict(questions), {}, set())
    checked = batch.checked
    for name, question in batch.questions.items():
        if not isinstance(name, str) or not name.strip():
            raise bad_request("question-identity", None, "each question's name must be some text")
        try:
            kind, prompt = question["kind"], question["prompt"]
            if type(prompt) is not str:
                _check_each([prompt], batch)
            if kind == "noul" and len(question) == 2 and prompt:
                checked[name] = CheckedNoul(prompt)
            elif kind == "choice" and len(question) == 3:
                options = _options(name, question["options"], batch, max_options)
                checked[name] = CheckedChoice(prompt, options)
            elif kind == "score" and len(question) == 3:
                checked[name] = CheckedScore(prompt, _levels(name, question["levels"], batch))
            elif kind == "noul" and question.keys() <= {"kind", "prompt", "criteria"}:
                checked[name] = _noul(name, prompt, question.get("criteria"), batch)
            else:
                raise _misshapen(name, question)
        except (KeyError, TypeError):
            raise _misshapen(name, question) from None
        except NotJsonError as error:
            detail = f"its prompt or a description {error}"
            raise bad_request("question-identity", name, detail) from None
    return batch


def check_long_choice(prompt: Content, options: Mapping[Any, Content | None]) -> None:
    """Check a choice that may have more options than one question can hold."""
    _check({"choice": {"kind": "choice", "prompt": prompt, "options": options}}, len(options))


def _noul(name: str, prompt: Content, criteria: object, batch: Batch) -> CheckedNoul:
    criteria = {} if criteria is None else criteria
    if not isinstance(criteria, Mapping) or not criteria.keys() <= {"true", "false"}:
        detail = "criteria must be a mapping with the keys 'true' and 'false', as text"
        raise bad_request("question-identity", name, detail)
    given = {side: meaning for side, meaning in criteria.items() if meaning is not None}
    _check_each(given.values(), batch)
    if not (prompt or given):
        raise bad_request("question-identity", name, "the prompt is empty; say what to judge")
    return CheckedNoul(prompt, given or None)


def _options(name: str, options: Any, batch: Batch, most: int) -> dict[str, Content | None]:
    if type(options) is not dict and not isinstance(options, Mapping):
        detail = "options must be a mapping from each id to its description, or to null"
        raise bad_request("choice-arity", name, detail)
    count = len(options)
    if not MIN_CHOICE_OPTIONS <= count <= most:
        detail = f"a choice takes {MIN_CHOICE_OPTIONS} to {most} options, not {count}"
        raise bad_request("choice-arity", name, detail, count)
    if not _TEXT_OR_NONE.issuperset(map(type, options.values())):
        _check_each([meaning for meaning in options.values() if meaning is not None], batch)
    if _PLAIN_TEXT.issuperset(map(type, options)):
        by_text = dict(options)
    elif all(isinstance(option, str | Enum) for option in options):
        ids = batch.option_ids[name] = {option_text(option): option for option in options}
        by_text = {text: options[option] for text, option in ids.items()}
    else:
        raise bad_request("question-identity", name, "option ids must be text or Enum members")
    if len(by_text) != count or "" in by_text:
        raise bad_request("question-identity", name, "option ids must be distinct and not empty")
    batch.option_counts.add(count)
    return by_text


def _levels(name: str, levels: Any, batch: Batch) -> tuple[Content, ...]:
    if type(levels) is not list and (isinstance(levels, str) or not isinstance(levels, Sequence)):
        raise bad_request("score-arity", name, "levels must be a list, lowest first")
    count = len(levels)
    if not MIN_SCORE_LEVELS <= count <= MAX_SCORE_LEVELS:
        detail = f"a score takes {MIN_SCORE_LEVELS} to {MAX_SCORE_LEVELS} levels, not {count}"
        raise bad_request("score-arity", name, detail, count)
    if not _PLAIN_TEXT.issuperset(map(type, levels)):
        _check_each(levels, batch)
    batch.option_counts.add(count)
    return tuple(levels)


def _check_each(contents: Iterable[object], batch: Batch) -> None:
    for content in contents:
        if not isinstance(content, str):
            check_content(content)
            batch.only_text = False


def _misshapen(name: str, question: object) -> JudgmentError:
    kind = question.get("kind") if isinstance(question, Mapping) else None
    if not isinstance(question, Mapping) or kind not in tuple(DETAIL_KEY):
        detail = "a question is a mapping whose 'kind' is 'noul', 'choice' or 'score'"
        if name in ("kind", "prompt"):
            detail = 'give each question under a name, as in {"urgent": noul(...)}'
            return bad_request("question-identity", None, detail)
        return bad_request("question-identity", name, detail)
    valid = ("kind", "prompt", DETAIL_KEY[question["kind"]])
    if unknown := [key for key in question if key not in valid]:
        detail = f"a {kind} has no key {unknown[0]!r}; {suggestion(str(unknown[0]), valid)}"
    else:
        detail = f"a {kind} needs {'prompt' if 'prompt' not in question else valid[2]!r}"
    return bad_request("question-identity", name, detail)
