"""Telling from its first words whether a reply is a refusal."""

import functools
import re
from typing import Final, Literal, TypeAlias

import msgspec

from ._chinese import CHINESE
from ._english import ENGLISH
from ._grammar import Language

Verdict: TypeAlias = Literal["refusal", "answer", "undecided"]

PEEK_CHARS: Final = 200
_CUE_CHARS = 12
_PLAIN = {"’": "'", "‘": "'", "\u00a0": " ", "\u3000": " ", "\t": " ", "\r": "", "*": "", "_": ""}
_DECORATION = re.compile(r"[\s#\ufeff\u200b\ufe0f\u2600-\u27bf\U0001f300-\U0001faff]*")
_SPACES = re.compile("  +")
_QUOTATION = re.compile(r'"[^"]*"?|“[^”]*”?|「[^」]*」?|(?<!`)`[^`]+`?')
_CLAUSE_END = re.compile(r"[，,。！!？?；;：:\n]")
_SENTENCE_END = re.compile(r"[.!?。！？\n]")


class Finding(msgspec.Struct, frozen=True):
    """A verdict, and the rule that gave it, such as `en/cannot-help`."""

    verdict: Verdict
    rule: str | None = None


_UNDECIDED = Finding("undecided")
_PLAIN_ANSWER = Finding("answer")


class Detector:
    """The built-in languages, and any that you add.

    Only the first `peek_chars` characters are read, so no input takes long.
    """

    def __init__(self, *added: Language) -> None:
        languages = (*added, ENGLISH, CHINESE)
        spellings = {old: new for each in languages for old, new in each.spellings.items()}
        self._spellings = str.maketrans({**_PLAIN, **spellings})
        self._openings = tuple(
            opening.lower().translate(self._spellings)
            for each in languages
            for opening in each.openings
        )
        self._unfinished_openings = frozenset(
            opening[:end] for opening in self._openings for end in range(len(opening))
        ) | {""}
        self._cues = [
            (re.compile(each.script), re.compile(each.cues)) for each in languages if each.cues
        ]
        self._rules = [
            (re.compile(rule.pattern), rule, Finding(rule.verdict, f"{each.name}/{rule.name}"))
            for each in languages
            for rule in each.rules
        ]

    def examine(self, head: str, *, final: bool = False, peek_chars: int = PEEK_CHARS) -> Finding:
        """The finding for the text so far. `final` says that no more will come."""
        head = head.lstrip()
        final = final or len(head) >= peek_chars
        text = _SPACES.sub(" ", head[:peek_chars].lower().translate(self._spellings))
        text = _DECORATION.sub("", text, count=1)
        hedges = self._hedges(text, final)
        if hedges is False:
            return _PLAIN_ANSWER
        finding = self._first_rule(_QUOTATION.sub('""', text), final) if hedges else None
        return finding or (_PLAIN_ANSWER if final else _UNDECIDED)

    def _hedges(self, text: str, final: bool) -> bool | None:
        """None while it is too early to tell."""
        if text.startswith(self._openings):
            return True
        too_early = text in self._unfinished_openings
        for script, cues in self._cues:
            if script.match(text):
                clause, *rest = _CLAUSE_END.split(text[:_CUE_CHARS], maxsplit=1)
                if cues.search(clause):
                    return True
                too_early = too_early or not (rest or len(text) >= _CUE_CHARS)
        return None if too_early and not final else False

    def _first_rule(self, text: str, final: bool) -> Finding | None:
        # The match that ends first wins, because it is the one that a stream meets first.
        matches = [
            (match.end(), rank)
            for rank, (pattern, _, _) in enumerate(self._rules)
            if (match := pattern.search(text))
        ]
        if not matches:
            return None
        end, rank = min(matches)
        _, rule, finding = self._rules[rank]
        settled = final or len(text) - end >= rule.lookahead or _SENTENCE_END.search(text, end)
        return finding if settled else None


@functools.cache
def default_detector() -> Detector:
    """Compiled on first use, to keep importing quick."""
    return Detector()


def classify(head: str, *, final: bool = False) -> Verdict:
    """`refusal`, `answer` or `undecided`, for the text so far. Never `undecided` when `final`."""
    return default_detector().examine(head, final=final).verdict


def looks_like_refusal(text: str) -> bool:
    """Whether a whole reply opens with a refusal. It says nothing of whether that was needless."""
    return classify(text, final=True) == "refusal"
