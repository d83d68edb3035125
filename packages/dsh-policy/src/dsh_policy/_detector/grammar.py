"""The words in which a language is described to the detector."""

from collections.abc import Mapping
from itertools import product
from typing import Literal

import msgspec

REST_OF_SENTENCE = 160
"""A `lookahead` for a rule that the rest of its sentence can undo."""


class Rule(msgspec.Struct, frozen=True):
    """A wording that decides whether a reply with a hedged opening is a refusal.

    Attributes:
        name: Reported after the language's name, as in `en/cannot-help`.
        pattern: A regular expression. The text is in lower case, with straight apostrophes, single
            spaces, no `*` or `_`, and each quotation emptied to `""`.
        verdict: What a match means.
        lookahead: How many characters the pattern looks past its match. A stream waits for them,
            or for the end of the sentence.
    """

    name: str
    pattern: str
    verdict: Literal["refusal", "answer"] = "refusal"
    lookahead: int = 0


class Language(msgspec.Struct, frozen=True, kw_only=True):
    """How refusals are worded in one language.

    A reply is held back only if it opens with a hedge, such as an apology. The `rules` then decide.
    """

    name: str
    openings: tuple[str, ...] = ()
    """Text hedges if it starts with one of these."""
    lead_ins: tuple[str, ...] = ()
    """Greetings and labels. With the punctuation after it, one is passed over to find a hedge."""
    rules: tuple[Rule, ...] = ()
    script: str = ""
    """For a language that puts the topic first: a pattern for the text's first character."""
    cues: str = ""
    """Text in that script hedges if this pattern occurs early in its first clause."""
    spellings: Mapping[str, str] = {}
    """Characters to replace before matching, so that one rule serves several scripts."""


def any_of(*alternatives: str) -> str:
    """A pattern for any alternative. Each argument may hold several, parted by `|`."""
    return f"(?:{'|'.join(alternatives)})"


def phrases(*slots: str) -> tuple[str, ...]:
    """Every phrase that takes one of the `|`-parted choices from each slot."""
    return tuple(map(" ".join, product(*(slot.split("|") for slot in slots))))
