"""Turning users' text and JSON into the model's tokens, or saying why it cannot be done."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import msgspec

from dsh_judgment._errors import failure

from .runtime import load_tokenizer

_MAX_CHARACTERS_A_TOKEN = 32
"""Twice the longest token, so a longer text is refused without being tokenized."""
MAX_UNREADABLE_LETTERS = 24
MAX_UNREADABLE_SHARE = 0.1
"""Both let a name in another script through, but not a sentence."""

_STAND_INS = {"{": "(", "}": ")", "<": " less than ", "\\": "/", "`": "'", "~": "-"}
_TAG = re.compile(r"<(/?[A-Za-z][^<>]{0,200})>")
_UNUSUAL = re.compile(r"[^\sA-Za-z0-9.,]")


class Passage(NamedTuple):
    text: str
    size: int
    """In tokens."""


def as_prose(value: object, frame: str = "{}") -> str:
    """JSON as `key: value` phrases. T5 has no braces, and reads prose best."""
    if isinstance(value, dict):
        return frame.format("; ".join([f"{k}: {as_prose(v, '({})')}" for k, v in value.items()]))
    if isinstance(value, list):
        return frame.format("; ".join([as_prose(item, "({})") for item in value]))
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)


class Reader:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        self._pieces = {id_: piece.rstrip() for piece, id_ in self._tokenizer.get_vocab().items()}
        # T5 has tokens for much of the Cyrillic alphabet, but cannot follow a text in it.
        self._alphabet = {
            piece
            for piece in self._pieces.values()
            if len(piece) == 1 and (not piece.isalpha() or "LATIN" in unicodedata.name(piece, ""))
        }

    def tokens(self, text: str) -> list[str]:
        """The tokens of text that is ours or has been through `read`."""
        return [self._pieces[id_] for id_ in self._tokenizer.encode(text).ids]

    def read(self, content: object, what: str, limit: int) -> Passage:
        """The content in the model's alphabet.

        Raises `JudgmentError` for content that is too long or in a script that the model lacks.
        """
        length = len(content if isinstance(content, str) else msgspec.json.encode(content))
        if length > limit * _MAX_CHARACTERS_A_TOKEN:
            raise too_large(what, f"{length:,} characters", limit)
        text = _TAG.sub(r"[\1]", unicodedata.normalize("NFKC", as_prose(content)))
        text = " ".join(_UNUSUAL.sub(self._spell, text).split())
        letters = [character for character in text if character.isalnum()]
        unreadable = sum(letter not in self._alphabet for letter in letters)
        if unreadable > min(MAX_UNREADABLE_LETTERS, MAX_UNREADABLE_SHARE * len(letters)):
            raise failure(
                "invalid-request",
                "validate-request",
                f"the local model cannot read {unreadable:,} of the {len(letters):,} letters in "
                f"{what}; translate it into English, or use a connection to a multilingual model",
            )
        if (size := len(self.tokens(text))) > limit:
            raise too_large(what, f"{size:,} tokens", limit)
        return Passage(text, size)

    def _spell(self, match: re.Match[str]) -> str:
        """A character that the model lacks, as the nearest thing that it can read."""
        character = match[0]
        if character in self._alphabet:
            return character
        if character in _STAND_INS:
            return _STAND_INS[character]
        if (unaccented := unicodedata.normalize("NFD", character)[0]) in self._alphabet:
            return unaccented
        category = unicodedata.category(character)
        if category in ("Cf", "Mn"):  # invisible marks, such as a BOM or an emoji's joiner
            return ""
        if category in ("So", "Sc", "Sm"):  # an emoji or a currency can be the whole message
            return f" ({unicodedata.name(character).lower()}) "
        return character


def too_large(what: str, size: str, limit: int) -> Exception:
    return failure(
        "too-large",
        "validate-request",
        f"{what} has {size}, and the local model reads at most {limit:,} tokens; "
        "shorten it, or use a connection to a larger model",
    )
