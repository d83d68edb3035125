"""Recognising a batch that was checked before, since most programs ask the same of many states."""

from collections.abc import Iterator, Mapping
from itertools import chain
from operator import is_
from typing import Any

from .checks import Batch, check_questions

_MAX_BATCHES = 32


class BatchMemory:
    def __init__(self) -> None:
        self._by_names: dict[tuple[object, ...], _Known] = {}

    def check(self, questions: object) -> Batch:
        """As `check_questions`."""
        if type(questions) is not dict:
            return check_questions(questions)
        names = tuple(questions)
        known = self._by_names.get(names)
        if known is not None and known.matches(questions):
            last = known.batch
            return Batch(
                last.checked, dict(questions), last.option_ids, last.option_counts, last.encoded
            )
        batch = check_questions(questions)
        # Structured content could change unnoticed, since equality ignores order and 1 == True.
        if batch.only_text:
            if len(self._by_names) >= _MAX_BATCHES:
                self._by_names.clear()
            self._by_names[names] = _Known(batch)
        return batch


class _Known:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._copy = {name: dict(question) for name, question in batch.questions.items()}
        self._mappings: list[tuple[str, str]] = []
        for name, question in self._copy.items():
            if len(question) == 2:
                continue
            field = "options" if "options" in question else "criteria"
            if "levels" in question:
                levels = question["levels"]
                question["levels"] = levels if type(levels) is tuple else list(levels)
            elif question[field] is not None:
                question[field] = dict(question[field])
                self._mappings.append((name, field))
        self._keys = list(self._keys_in(self._copy))

    def matches(self, questions: dict[str, Any]) -> bool:
        try:
            # The very same keys, because order matters, and a StrEnum equals its text.
            return self._copy == questions and all(map(is_, self._keys, self._keys_in(questions)))
        except (TypeError, ValueError):  # from comparing something exotic, such as an array
            return False

    def _keys_in(self, questions: Mapping[str, Any]) -> Iterator[object]:
        return chain.from_iterable([questions[name][field] for name, field in self._mappings])
