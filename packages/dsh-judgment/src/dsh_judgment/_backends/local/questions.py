"""Each kind of question as prompts, and the logits of their labels as an answer. No I/O."""

import math
import re
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, assert_never

import msgspec
import numpy as np
from numpy.typing import NDArray

from dsh_judgment._answers.kinds import PlainClaim, claim_of
from dsh_judgment._questions.checks import Batch, Checked, CheckedChoice, CheckedNoul, CheckedScore
from dsh_judgment._questions.content import encode

from .conversion import LETTER_LABELS, LETTERS, NO_YES
from .reader import Passage, Reader, too_large

MAX_STATE_TOKENS = 2048
MAX_QUESTION_TOKENS = 1024
"""For the prompt with its criteria, its levels or its two longest options."""

# Fitted by likelihood on NLU++ (nouls) and CLINC150 (choices), whose licences allow it. We have
# no such data for scores, which take the most cautious value.
NOUL_TEMPERATURE = 1.65
CHOICE_TEMPERATURE = 1.2
GROUPED_TEMPERATURE = 1.0
SCORE_TEMPERATURE = max(NOUL_TEMPERATURE, CHOICE_TEMPERATURE)

_GROUP_OPTIONS = 16
_GROUP_TOKENS = 384
_QUESTION = re.compile(
    r"\?|^(is|are|was|were|do|does|did|has|have|can|could|should|will|would)\b", re.IGNORECASE
)
_WORD = re.compile(r"[^\W\d]{3}")


class Prompt(NamedTuple):
    state: Sequence[str]
    """Tokens, shared by all the prompts of a request."""
    question: Sequence[str]
    labels: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.state) + len(self.question) + 1


Logits: TypeAlias = NDArray[np.float64]
PromptRounds: TypeAlias = Generator[list[Prompt], list[Logits], PlainClaim]
"""Yields rounds of prompts, is sent their logits, and returns the answer."""


def answer_all(
    state: object,
    batch: Batch,
    reader: Reader,
    label_logits: Callable[[Sequence[Prompt]], list[Logits]],
) -> dict[str, PlainClaim]:
    """Every question is checked before any is run, and each round runs as one batch."""
    text = reader.read(state, "the state", MAX_STATE_TOKENS).text
    tokens = reader.tokens(f'Text: "{text}"')
    pending = {
        name: _Asker(reader, tokens, name).ask(question) for name, question in batch.checked.items()
    }
    rounds = {name: next(asking) for name, asking in pending.items()}
    answers = {}
    while rounds:
        logits = iter(label_logits([prompt for prompts in rounds.values() for prompt in prompts]))
        for name, prompts in list(rounds.items()):
            try:
                rounds[name] = pending[name].send([next(logits) for _ in prompts])
            except StopIteration as finished:
                answers[name] = finished.value
                del rounds[name]
    return {name: answers[name] for name in pending}


class _Asker:
    """Puts one question about one state."""

    def __init__(self, reader: Reader, state: list[str], name: str) -> None:
        self._reader = reader
        self._state = state
        self._what = f"question {name!r}"

    def ask(self, question: Checked) -> PromptRounds:
        match question:
            case CheckedNoul():
                return self._noul(question)
            case CheckedChoice():
                return self._choice(question)
            case CheckedScore():
                return self._score(question)
        assert_never(question)

    def _noul(self, question: CheckedNoul) -> PromptRounds:
        criteria = question.criteria or {}
        contents = (question.instructions, criteria.get("true"), criteria.get("false"))
        parts = [self._read(content) for content in contents]
        self._check_size(parts)
        prompt, yes, no = (part.text for part in parts)
        labels = NO_YES
        if not prompt:  # a criterion takes its place
            prompt, labels = (yes, NO_YES) if yes else (no, NO_YES[::-1])
            yes = no = ""
        if _QUESTION.search(prompt):
            lead = f"answer the question. {prompt}"
        else:
            lead = f"is this statement true? {prompt.removesuffix('.')}."
        listing = f"- no{no and f' ({no})'} - yes{yes and f' ({yes})'}"
        [logits] = yield [self._prompt(f"Based on the text, {lead} OPTIONS: {listing}", labels)]
        return claim_of(question, _softmax(logits / NOUL_TEMPERATURE))

    def _score(self, question: CheckedScore) -> PromptRounds:
        prompt, *levels = map(self._read, (question.instructions, *question.criteria))
        self._check_size([prompt, *levels])
        lead = f"Based on the text, answer the question. {prompt.text}"
        texts = [level.text for level in levels]
        # Asking in both directions cancels the model's liking for certain positions.
        rising, falling = yield [self._lettered(lead, texts), self._lettered(lead, texts[::-1])]
        return claim_of(question, _softmax((rising + falling[::-1]) / 2 / SCORE_TEMPERATURE))

    def _choice(self, question: CheckedChoice) -> PromptRounds:
        """Options that are too many for one prompt are asked in groups, and then the winners."""
        prompt = self._read(question.instructions)
        options = {key: self._option(key, value) for key, value in question.criteria.items()}
        self._check_size([prompt, *sorted(options.values(), key=lambda option: option.size)[-2:]])
        # A model favours some positions. Sorting keeps the caller's order out of the answer.
        remaining = sorted(options, key=lambda key: (options[key].text.casefold(), key))
        behind: list[tuple[str, str, float]] = []
        while len(remaining) > 1:
            groups = _groups(remaining, [options[key].size for key in remaining])
            contested = [group for group in groups if len(group) > 1]
            results = yield [
                self._lettered(prompt.text, [options[key].text for key in group])
                for group in contested
            ]
            beaten = set()
            for group, logits in zip(contested, results, strict=True):
                winner = group[logits.argmax()]
                for key, gap in zip(group, logits - logits.max(), strict=True):
                    if key != winner:
                        behind.append((key, winner, gap))
                        beaten.add(key)
            remaining = [key for key in remaining if key not in beaten]
        # Each option keeps the odds that it had against the one that beat it.
        standing = {remaining[0]: 0.0}
        for key, winner, gap in reversed(behind):
            standing[key] = standing[winner] + gap
        logits = np.array([standing[key] for key in options])
        temperature = GROUPED_TEMPERATURE if len(options) > _GROUP_OPTIONS else CHOICE_TEMPERATURE
        # The winner also takes a tie, which would otherwise go by the caller's order.
        return claim_of(question, _softmax(logits / temperature)) | {"choice": remaining[0]}

    def _option(self, key: str, description: object) -> Passage:
        name = key.replace("_", " ")
        if not description:
            return self._read(name)
        described = self._read(description)
        # An id such as "b" or "17" says nothing, and would be taken for another option's letter.
        is_telling = _WORD.search(name) and name.casefold() not in described.text.casefold()
        return self._read(f"{name}: {described.text}") if is_telling else described

    def _read(self, content: object) -> Passage:
        plain = msgspec.json.decode(encode(content))
        return self._reader.read(plain or "", self._what, MAX_QUESTION_TOKENS)

    def _check_size(self, parts: Sequence[Passage]) -> None:
        if (size := sum(part.size for part in parts)) > MAX_QUESTION_TOKENS:
            raise too_large(self._what, f"{size:,} tokens", MAX_QUESTION_TOKENS)

    def _lettered(self, prompt: str, options: Sequence[str]) -> Prompt:
        listing = " ".join(f"{a}. {text}" for a, text in zip(LETTERS, options, strict=False))
        return self._prompt(f"{prompt} OPTIONS: {listing}", LETTER_LABELS[: len(options)])

    def _prompt(self, text: str, labels: Sequence[str]) -> Prompt:
        return Prompt(self._state, self._reader.tokens(text), labels)


def _groups(remaining: Sequence[str], sizes: Sequence[int]) -> list[list[str]]:
    """Even groups of neighbours that each fit a prompt. Any two options may share one."""
    most = math.ceil(len(remaining) / math.ceil(len(remaining) / _GROUP_OPTIONS))
    groups: list[list[str]] = [[]]
    tokens = 0
    for key, size in zip(remaining, sizes, strict=True):
        if len(groups[-1]) == most or (len(groups[-1]) > 1 and tokens + size > _GROUP_TOKENS):
            groups.append([])
            tokens = 0
        groups[-1].append(key)
        tokens += size
    return groups


def _softmax(logits: Logits) -> list[float]:
    weights = np.exp(logits - logits.max())
    return [float(weight) for weight in weights / weights.sum()]
