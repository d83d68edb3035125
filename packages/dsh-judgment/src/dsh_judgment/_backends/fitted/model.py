"""What a fit learns, and the probabilities that follow from it. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from dsh_judgment._answers.kinds import PlainClaim, claim_of
from dsh_judgment._answers.results import Abstain
from dsh_judgment._answers.thresholds import question_change, question_document
from dsh_judgment._errors import excerpt, failure, not_configured
from dsh_judgment._questions.checks import Checked
from dsh_judgment._questions.content import as_text, encode

from .arrays import Floats, Integers, softmax
from .conversion import Directions
from .encoder import Reading
from .familiarity import Familiarity
from .ngrams import Ngrams, plain
from .windows import Columns

NO_ANSWER = Abstain("no-answer")

_decode_question = msgspec.json.Decoder[Checked](Checked).decode


def as_stored(question: Checked) -> Checked:
    """The question in JSON's own types, in which equal questions compare equal."""
    return _decode_question(encode(question))


class Weights(NamedTuple):
    """Each has a column for each label. The logits are the sum of what they give."""

    meaning: Floats
    """For the mean of a state's windows."""
    wording: Floats
    ngrams: Floats
    window: Floats
    """For each window alone. A label takes the window that speaks for it most."""
    neighbour: Floats
    """For the likeness of each label's nearest example."""
    bias: Floats


class Neighbours(NamedTuple):
    """The examples that have each label."""

    examples: Integers
    """In the order of their labels."""
    labels: Integers
    """Those that have any."""
    starts: Integers

    @classmethod
    def of(cls, targets: Integers) -> "Neighbours":
        """`targets` holds each example's label, or -1."""
        examples = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
        return cls(examples, *np.unique(targets[examples], return_index=True))

    def nearest(self, likeness: Floats, label_count: int) -> Floats:
        """The greatest likeness for each label, from that for each example, on the last axis."""
        nearest = np.zeros((*likeness.shape[:-1], label_count), dtype=np.float32)
        by_label = likeness.take(self.examples, axis=-1)
        nearest[..., self.labels] = np.maximum.reduceat(by_label, self.starts, axis=-1)
        return nearest


class Head(NamedTuple):
    question: Checked
    weights: Weights
    neighbours: Neighbours


class Prediction(NamedTuple):
    claims: dict[str, PlainClaim | Abstain]
    nearest: Floats
    """For each of the state's windows, the cosine to the nearest example."""


class Model(NamedTuple):
    encoder: str
    """A Hugging Face id or a folder."""
    revision: str | None
    """The encoder's commit on Hugging Face."""
    usage: Directions
    columns: Columns
    ngrams: Ngrams
    familiarity: Familiarity
    heads: Mapping[str, Head]
    most_tokens: int | None
    """Where nearly all rows were one window: the length that hardly any row exceeded."""

    def heads_for(self, questions: Mapping[str, Checked]) -> dict[str, Head]:
        """Raises `JudgmentError` for a question that is new or has changed."""
        return {name: self._head(name, as_stored(asked)) for name, asked in questions.items()}

    def predict(self, asks: Sequence[tuple[Reading, Mapping[str, Head]]]) -> list[Prediction]:
        """Abstains from every question about a state that is blank or unfamiliar."""
        vectors = np.concatenate([reading.vectors for reading, _ in asks])
        likenesses = self.familiarity.likenesses(vectors)
        return [self._predict(reading, likenesses, heads) for reading, heads in asks]

    def _predict(
        self, reading: Reading, likenesses: Iterator[Floats], heads: Mapping[str, Head]
    ) -> Prediction:
        nearest, likeness = self.familiarity.compare(likenesses, len(reading.windows))
        claims: dict[str, PlainClaim | Abstain] = dict.fromkeys(heads, NO_ANSWER)
        kept = self.familiarity.known(nearest)
        if kept is not None and reading.text():
            known = reading if kept.all() else reading.only(kept)
            shares = self._shares(known, likeness, heads)
            if self.most_tokens and reading.tokens > self.most_tokens:
                shares = self._undisputed(shares, known, heads)
            for name, each in shares.items():
                claims[name] = claim_of(heads[name].question, each.tolist())
        return Prediction(claims, nearest)

    def _undisputed(
        self, shares: dict[str, Floats], reading: Reading, heads: Mapping[str, Head]
    ) -> dict[str, Floats]:
        """Drops each answer that a sentence contradicts, and makes none surer than a sentence.

        Short rows cannot teach whether one sentence of a long text outweighs the others.
        """
        likenesses = self.familiarity.likenesses(reading.vectors)
        for window, likeness in zip(reading.apart(), likenesses, strict=True):
            alone = self._shares(window, likeness, {name: heads[name] for name in shares})
            for name, own in alone.items():
                if own.argmax() == shares[name].argmax():
                    shares[name] = min(own, shares[name], key=np.max)
                elif own.max() > 0.5:
                    del shares[name]
        return shares

    def _shares(
        self, reading: Reading, likeness: Floats, heads: Mapping[str, Head]
    ) -> dict[str, Floats]:
        meaning, wording = reading.meaning(), reading.wording()
        columns, values = self.ngrams.weigh(reading.text())
        shares = {}
        for name, (_, weights, neighbours) in heads.items():
            logits = weights.bias + meaning @ weights.meaning + wording @ weights.wording
            logits += values @ weights.ngrams.take(columns, axis=0)
            logits += (reading.vectors @ weights.window).max(axis=0)
            logits += neighbours.nearest(likeness, len(logits)) * weights.neighbour
            shares[name] = softmax(logits)
        return shares

    def _head(self, name: str, asked: Checked) -> Head:
        namesake = self.heads.get(name)
        for head in (namesake, *self.heads.values()):
            if head and head.question == asked:
                return head
        remedy = "ask a question as it was fitted, or fit again"
        alike = (head for head in self.heads.values() if _prompt(head.question) == _prompt(asked))
        if changed := namesake or next(alike, None):
            # A fault in the set-up, so that `Escalating` does not pay another judge for every ask.
            change = question_change(question_document(changed.question), asked)
            raise not_configured(
                f"question {name!r} has changed since fitting ({change}); {remedy}"
            )
        # With their prompts, since an MCP tool or a reviewer asks by no name of the user's.
        known = ", ".join(
            f"{key!r}: {excerpt(as_text(head.question.instructions))!r}"
            for key, head in self.heads.items()
        )
        message = f"question {name!r} was not fitted (this judge knows {known}); {remedy}"
        raise failure("invalid-request", "validate-request", message)


def _prompt(question: Checked) -> str:
    return plain(as_text(question.instructions))
