"""Reading each label's probability from the tokens of a reply. Nothing is scaled to sum to 1."""

import re
from bisect import bisect_right
from itertools import accumulate
from math import exp
from typing import Any

import msgspec

from dsh_judgment._errors import bad_reply
from dsh_judgment_contract import JudgmentError

TOP_LOGPROBS = 20
"""The most that OpenAI gives for one position."""

# Servers compute in 32 bits, so a certain token's logprob is 0 while its rivals' are not -inf.
_FLOAT32_NOISE = 1e-5
_ANSWER = re.compile(r'"(q\d+)("\s*:\s*")\w+"')
_UP_TO_A_LABEL = re.compile(r'"\s*:\s*" ?(\w+)(?:"[\s,}"]*)?')
_SPELLINGS = {"Yes": "yes", "YES": "yes", "No": "no", "NO": "no"}


class _Alternative(msgspec.Struct, gc=False):
    token: str
    logprob: float | None
    """llama.cpp and others write minus infinity as null."""


class _Token(_Alternative, gc=False):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Token]


class Tokens:
    """The tokens of a reply, lined up with the JSON object that they spell."""

    def __init__(self, reply: dict[str, Any], written: str) -> None:
        try:
            self._tokens = msgspec.convert(reply["choices"][0]["logprobs"], _Logprobs).content
        except (LookupError, TypeError, msgspec.ValidationError, UnicodeError):
            raise _unusable("the reply has no list of logprobs") from None
        texts = [token.token for token in self._tokens]
        self._text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))]
        # Some servers list the tokens of the model's reasoning first, and an end token last.
        start = self._text.rfind(written)
        if start < 0:
            raise _unusable("the reply's logprobs do not spell its text")
        self._gaps = {match[1]: match.span(2) for match in _ANSWER.finditer(self._text, start)}

    def probabilities(self, key: str, labels: tuple[str, ...]) -> dict[str, float]:
        """What the server lists for each label as the answer to `key`, or 0 if it lists nothing.

        A token may join the label to the punctuation before it, so every position from the end
        of the key to the label can be the one that decides.
        """
        if key not in self._gaps:
            raise _unusable("a label is written with escapes")
        key_end, label_start = self._gaps[key]
        found = dict.fromkeys(labels, 0.0)
        undecided = 1.0
        for position in range(self._position(key_end), self._position(label_start) + 1):
            start, decided = self._starts[position], 0.0
            before = self._text[min(start, key_end) : max(start, key_end)]
            for alternative in _alternatives(self._tokens[position]):
                if start >= key_end:
                    spelled = _UP_TO_A_LABEL.fullmatch(before + alternative.token)
                elif alternative.token.startswith(before):
                    spelled = _UP_TO_A_LABEL.fullmatch(alternative.token, len(before))
                else:
                    continue
                if spelled and (label := _SPELLINGS.get(spelled[1], spelled[1])) in found:
                    probability = _probability(alternative)
                    found[label] += undecided * probability
                    decided += probability
            undecided *= max(0.0, 1 - decided)
        return {label: 1.0 if 1 < p < 1 + _FLOAT32_NOISE else p for label, p in found.items()}

    def _position(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1


def _alternatives(written: _Token) -> list[_Alternative]:
    listed = written.top_logprobs or []
    return listed if any(rival.token == written.token for rival in listed) else [*listed, written]


def _probability(alternative: _Alternative) -> float:
    if alternative.logprob is None:
        return 0.0
    if not alternative.logprob <= _FLOAT32_NOISE:
        raise _unusable("a logprob is above 0 or not a number")
    return exp(alternative.logprob)


def _unusable(cause: str) -> JudgmentError:
    detail = f'{cause}; for this server or model, set probabilities = "json"'
    return bad_reply("answer-shape", None, detail)
