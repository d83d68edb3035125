"""Telling from its first words whether a reply is a refusal."""

import functools
import re
from typing import Final, Literal, TypeAlias

import msgspec

from .chinese import CHINESE
from .english import ENGLISH
from .grammar import Language, any_of

Verdict: TypeAlias = Literal["refusal", "answer", "undecided"]
"""What the text so far reads as. `undecided` means that more text is needed."""

PEEK_CHARS: Final = 200
_CUE_CHARS = 12
_MOST_LABELS = 3
_PLAIN = {"’": "'", "‘": "'", "\u00a0": " ", "\u3000": " ", "\t": " ", "\r": ""}
# A bullet only decorates. A mark (heading, emphasis, bracket, tag or emoji) may also open a label.
_DECORATION = re.compile(
    r"(?:[\s>+=:：|•—–)）\]】\ufeff\u200b-\u200d\ufe0f-]|[*_]+\s|\d[.)、]|(?P<mark>[#*_(（\[【"
    r"\u2100-\u2bff\U0001f300-\U0001faff]|</?(?:[pbi]|br|em|strong|div|span|h\d) ?/?>))*"
)
_UNFINISHED_MARK = re.compile(r"\d|</?[a-z\d]{0,6} ?/?")
_LABEL = re.compile(r'[^\n:：*_)）\]】<"{]{1,40}+(?:[\n:：)）\]】]|[*_]+|</\w+>|(?:</?\w{0,6})?\Z)')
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
    """Tells a refusal from an answer by the first words of a reply.

    Args:
        *added: Languages or rules to use beside English and Chinese. Yours win a tie.
    """

    def __init__(self, *added: Language) -> None:
        languages = (*added, ENGLISH, CHINESE)
        spellings = {old: new for each in languages for old, new in each.spellings.items()}
        self._spellings = str.maketrans({**_PLAIN, **spellings})
        self._openings = tuple(self._spelled(text) for each in languages for text in each.openings)
        lead_ins = [self._spelled(text) for each in languages for text in each.lead_ins]
        self._lead_in = re.compile(
            rf"{any_of(*map(re.escape, lead_ins))}(?:[,.!:，。！：—\n]| [—–-]| ?\Z)"
        )
        self._unfinished_openings = frozenset(
            text[:end] for text in (*self._openings, *lead_ins) for end in range(len(text))
        )
        self._cues = [
            (re.compile(each.script), re.compile(each.cues)) for each in languages if each.cues
        ]
        self._rules = [
            (re.compile(rule.pattern), rule, Finding(rule.verdict, f"{each.name}/{rule.name}"))
            for each in languages
            for rule in each.rules
        ]
        # The Chinese rules come last, and are not worth trying on ASCII.
        self._ascii_rules = self._rules[: -len(CHINESE.rules)]

    def examine(self, head: str, *, final: bool = False, peek_chars: int = PEEK_CHARS) -> Finding:
        """Return the verdict on the start of a reply, with the rule that gave it.

        Args:
            head: The text so far.
            final: No more text will come, so the verdict cannot be `undecided`.
            peek_chars: Only this many characters are read, so no input takes long.
        """
        head = head.lstrip()
        final = final or len(head) >= peek_chars
        text = _SPACES.sub(" ", self._spelled(head[:peek_chars]))
        too_early = False
        for _ in range(1 + _MOST_LABELS):
            decoration = _DECORATION.match(text)
            text = text[decoration.end() :] if decoration else text
            plain = text.replace("*", "").replace("_", "").replace("  ", " ")
            hedges = self._hedges(plain)
            if hedges:
                finding = self._first_rule(_QUOTATION.sub('""', plain), final)
                return finding or (_PLAIN_ANSWER if final else _UNDECIDED)
            too_early = too_early or hedges is None
            label = self._lead_in.match(text)
            if not label and decoration and decoration["mark"]:
                label = _LABEL.match(text)
            if not label:
                break
            text = text[label.end() :]
        return _UNDECIDED if too_early and not final else _PLAIN_ANSWER

    def _spelled(self, text: str) -> str:
        return text.lower().translate(self._spellings)

    def _hedges(self, text: str) -> bool | None:
        """None while it is too early to tell."""
        if text.startswith(self._openings):
            return True
        too_early = text in self._unfinished_openings or bool(_UNFINISHED_MARK.fullmatch(text))
        for script, cues in self._cues:
            if script.match(text):
                clause, *rest = _CLAUSE_END.split(text[:_CUE_CHARS], maxsplit=1)
                if cues.search(clause):
                    return True
                too_early = too_early or not (rest or len(text) >= _CUE_CHARS)
        return None if too_early else False

    def _first_rule(self, text: str, final: bool) -> Finding | None:
        # The match that ends first wins, because it is the one that a stream meets first.
        rules = self._ascii_rules if text.isascii() else self._rules
        matches = [
            (match.end(), rank)
            for rank, (pattern, _, _) in enumerate(rules)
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
    """Return the built-in detector's verdict. The arguments are those of `Detector.examine`."""
    return default_detector().examine(head, final=final).verdict


def looks_like_refusal(text: str) -> bool:
    """Whether a whole reply opens with a refusal. It says nothing of whether that was needless."""
    return classify(text, final=True) == "refusal"
