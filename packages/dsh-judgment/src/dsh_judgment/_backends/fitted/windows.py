"""A state as texts that each fit the encoder. Nothing but white space is left out."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from dsh_judgment._backends.local.reader import as_prose
from dsh_judgment._errors import excerpt, failure
from dsh_support.tables import find_name

Ids: TypeAlias = tuple[int, ...]

MAX_CHARACTERS = 1_000_000
WHOLE_TOKENS = 64
"""A longer text is read by sentences, since one that decides is lost in the mean of many."""
_SENTENCE_END = re.compile(r"(?<=[。！？；\n])(?![。！？；\n”’」』）])|(?<=[.!?;؟।])\s")
_WORD_REACH = 20


class Window(NamedTuple):
    text: str
    ids: Ids


class Columns(NamedTuple):
    """The keys that the rows' states had. There are none if those states had no names."""

    names: Sequence[str] = ()
    optional: Sequence[str] = ()
    """Those of them that some rows lacked."""

    def text_of(self, state: object) -> str:
        """The text of these columns of a state, without its other keys. Raises `JudgmentError`."""
        if not self.names or _is_blank(state):
            return state_text(state)
        cells = state if isinstance(state, dict) else {}
        found = {name: key for name in self.names if (key := find_name(name, cells)) is not None}
        if len(self.names) == 1 and found:
            return state_text(cells[found[self.names[0]]])
        if len(self.names) == 1 and len(cells) <= 1:
            return state_text(state)
        missing = [name for name in self.names if name not in found]
        if not found or any(name not in self.optional for name in missing):
            raise failure(
                "invalid-request",
                "validate-request",
                f"the state has no key {excerpt(repr(missing[0]))}; this judge was fitted on the "
                f"columns {excerpt(', '.join(self.names), 200)}, so give an object with those keys",
            )
        kept = {name: cells[key] for name, key in found.items()}
        return state_text({name: "" if _is_blank(cell) else cell for name, cell in kept.items()})


def state_text(plain: object) -> str:
    """Decoded JSON in words, whatever the order of its keys. Raises `JudgmentError`."""
    if _is_blank(plain):  # Its keys alone would look like any row's.
        return ""
    # A row with one column reads as that cell, so a judge fitted on either can be asked the other.
    match list(plain.values()) if isinstance(plain, dict) else None:
        case [str(cell)]:
            plain = cell
    text = as_prose(msgspec.to_builtins(plain, order="sorted"))
    if len(text) > MAX_CHARACTERS:
        raise failure(
            "too-large",
            "validate-request",
            f"the state has {len(text):,} characters, and a fitted judge reads at most "
            f"{MAX_CHARACTERS:,}; judge it in parts",
        )
    return text


def _is_blank(plain: object) -> bool:
    if isinstance(plain, dict | list):
        return all(map(_is_blank, plain.values() if isinstance(plain, dict) else plain))
    return plain is None or (isinstance(plain, str) and not plain.strip())


def split(
    text: str, tokenize: Callable[[str], Ids], max_tokens: int, whole_tokens: int = WHOLE_TOKENS
) -> list[Window]:
    """At least one window, even for an empty text."""
    whole = Window(text.strip(), tokenize(text.strip()))
    if len(whole.ids) <= min(whole_tokens, WHOLE_TOKENS, max_tokens):
        return [whole]

    def fitting(passage: str) -> Iterator[Window]:
        if passage := passage.strip():
            ids = tokenize(passage)
            if len(ids) <= max_tokens or len(passage) == 1:
                yield Window(passage, ids)
            else:
                for part in _parts(passage, math.ceil(len(ids) / max_tokens)):
                    yield from fitting(part)

    return [window for sentence in _SENTENCE_END.split(text) for window in fitting(sentence)]


def _parts(text: str, count: int) -> Iterator[str]:
    """Parts of about equal length, which end at a space where one is near."""
    start = 0
    for number in range(1, count):
        end = max(start + 1, len(text) * number // count)
        space = text.rfind(" ", max(start + 1, end - _WORD_REACH), end)
        end = end if space < 0 else space
        yield text[start:end]
        start = end
    yield text[start:]
