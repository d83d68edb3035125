"""What a fit learns, and the probabilities that follow from it. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from dsh_judgment._answers.claims import ChoiceClaim, Claim, NoulClaim, ScoreClaim
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import Checked, CheckedChoice, CheckedNoul
from dsh_judgment._questions.content import encode

from .arrays import Floats, Integers, softmax
from .conversion import Usage
from .encoder import Reading
from .familiarity import Familiarity
from .ngrams import Ngrams

_decode_question = msgspec.json.Decoder[Checked](Checked).decode


def as_stored(question: Checked) -> Checked:
    """The question in JSON's own types, in which equal questions compare equal."""
    return _decode_question(encode(question))


def claim_of(question: Checked, shares: Floats) -> Claim:
    """A head's columns are no and yes, the options as they were fitted, or the levels."""
    probabilities = shares.tolist()
    if isinstance(question, CheckedNoul):
        return NoulClaim(probabilities[1])
    if isinstance(question, CheckedChoice):
        options = list(question.criteria)
        return ChoiceClaim(options[shares.argmax()], dict(zip(options, probabilities, strict=True)))
    mean = sum(level * share for level, share in enumerate(probabilities))
    return ScoreClaim(mean, {str(level): share for level, share in enumerate(probabilities)})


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


class Model(NamedTuple):
    encoder: str
    """A Hugging Face id or a folder."""
    usage: Usage
    ngrams: Ngrams
    familiarity: Familiarity
    heads: Mapping[str, Head]

    def heads_for(self, questions: Mapping[str, Checked]) -> dict[str, Head]:
        """Raises `JudgmentError` for a question that is new or has changed."""
        return {name: self._head(name, as_stored(asked)) for name, asked in questions.items()}

    def predict(self, reading: Reading, heads: Mapping[str, Head]) -> dict[str, Claim] | None:
        """None for a state that is blank or unfamiliar."""
        nearest, likeness = self.familiarity.compare(reading.vectors)
        kept = self.familiarity.known(nearest)
        if kept is None or not reading.text():
            return None
        known = reading.only(kept)
        meaning, wording = known.meaning(), known.wording()
        columns, values = self.ngrams.weigh(known.text())
        answers = {}
        for name, (question, weights, neighbours) in heads.items():
            logits = weights.bias + meaning @ weights.meaning + wording @ weights.wording
            logits += values @ weights.ngrams.take(columns, axis=0)
            logits += (known.vectors @ weights.window).max(axis=0)
            logits += neighbours.nearest(likeness, len(logits)) * weights.neighbour
            answers[name] = claim_of(question, softmax(logits))
        return answers

    def _head(self, name: str, asked: Checked) -> Head:
        namesake = self.heads.get(name)
        for head in (namesake, *self.heads.values()):
            if head and head.question == asked:
                return head
        if namesake:
            cause = f"has changed since fitting ({_change(namesake.question, asked)})"
        else:
            cause = f"was not fitted (this judge knows {', '.join(map(repr, self.heads))})"
        raise failure(
            "invalid-request",
            "validate-request",
            f"question {name!r} {cause}; ask a question as it was fitted, or fit again",
        )


def _change(fitted: Checked, asked: Checked) -> str:
    if type(fitted) is not type(asked):
        return f"it was a {fitted.__struct_config__.tag}"
    if fitted.instructions != asked.instructions:
        return "its prompt differs"
    if isinstance(fitted, CheckedChoice) and isinstance(asked, CheckedChoice):
        before, now = fitted.criteria, asked.criteria
        return ", ".join(
            f"option {key!r} is "
            + ("new" if key not in before else "described anew" if key in now else "missing")
            for key in before | now
            if key not in before or key not in now or before[key] != now[key]
        )
    return "its criteria differ" if isinstance(fitted, CheckedNoul) else "its levels differ"
