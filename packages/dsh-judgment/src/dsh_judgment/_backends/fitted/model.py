"""What a fit learns, and the probabilities that follow from it. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from dsh_judgment._answers.kinds import PlainClaim, claim_of, is_ordered
from dsh_judgment._errors import excerpt, failure
from dsh_judgment._questions.checks import Checked, CheckedChoice, CheckedNoul
from dsh_judgment._questions.content import as_text, encode

from .arrays import Floats, Integers, softmax
from .conversion import Directions
from .encoder import Reading
from .familiarity import Familiarity
from .ngrams import Ngrams

_DOMINANT = 2 / 3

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
    frequencies: Floats
    """Each label's share of the rows."""

    def background(self) -> int | None:
        """The label that a text gets when nothing in it stands out, if there is such a label."""
        if self.frequencies.max() >= _DOMINANT:
            return int(self.frequencies.argmax())
        return 0 if isinstance(self.question, CheckedNoul) else None

    def heeding(self, whole: Floats, by_window: Floats) -> Floats:
        """Mixes in the view that one window decides, as far as the background is common.

        Short rows do not say how likely a long text is to hold such a window. If it is as likely as
        a row, the odds against the background are the mean of the windows' odds. If each window is,
        the background needs them all. Either view alone is often sure and wrong, so each has half.
        """
        background = self.background() or 0
        calm = np.maximum(by_window[:, background], 1e-12)
        odds = (by_window / calm[:, None]).mean(axis=0)
        each = np.maximum(by_window.sum(axis=0), 1e-12)
        each[background] = 0
        each *= (1 - calm.prod()) / each.sum()
        each[background] = calm.prod()
        weight = float(self.frequencies[background])
        mixed: Floats = weight * (odds / odds.sum() + each) / 2 + (1 - weight) * whole
        return mixed.clip(max=1)  # Rounding can leave a share just above 1.


class Model(NamedTuple):
    encoder: str
    """A Hugging Face id or a folder."""
    usage: Directions
    ngrams: Ngrams
    familiarity: Familiarity
    heads: Mapping[str, Head]
    most_windows: int | None
    """Where most rows were one window: the number that hardly any row exceeded."""

    def heads_for(self, questions: Mapping[str, Checked]) -> dict[str, Head]:
        """Raises `JudgmentError` for a question that is new or has changed."""
        return {name: self._head(name, as_stored(asked)) for name, asked in questions.items()}

    def predict(self, reading: Reading, heads: Mapping[str, Head]) -> dict[str, PlainClaim] | None:
        """None for a state that is blank or unfamiliar."""
        nearest, likeness = self.familiarity.compare(reading.vectors)
        kept = self.familiarity.known(nearest)
        if kept is None or not reading.text():
            return None
        known = reading.only(kept)
        shares = self._shares(known, likeness, heads)
        # Short rows cannot teach that one sentence outweighs many, and the mean would drown it.
        if self.most_windows and len(known.windows) > self.most_windows:
            heeding = {name: head for name, head in heads.items() if head.background() is not None}
            alone = [
                self._shares(window, self.familiarity.compare(window.vectors)[1], heeding)
                for window in (known.apart() if heeding else ())
            ]
            for name, head in heeding.items():
                shares[name] = head.heeding(shares[name], np.array([each[name] for each in alone]))
        return {
            name: claim_of(head.question, shares[name].tolist()) for name, head in heads.items()
        }

    def _shares(
        self, reading: Reading, likeness: Floats, heads: Mapping[str, Head]
    ) -> dict[str, Floats]:
        meaning, wording = reading.meaning(), reading.wording()
        columns, values = self.ngrams.weigh(reading.text())
        shares = {}
        for name, (_, weights, neighbours, _) in heads.items():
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
        if namesake:
            cause = f"has changed since fitting ({_change(namesake.question, asked)})"
        else:
            # With their prompts, since an MCP tool or a reviewer asks by no name of the user's.
            known = [
                f"{key!r}: {excerpt(as_text(head.question.instructions))!r}"
                for key, head in self.heads.items()
            ]
            cause = f"was not fitted (this judge knows {', '.join(known)})"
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
    if isinstance(fitted, CheckedChoice):
        assert isinstance(asked, CheckedChoice)
        before, now = fitted.criteria, asked.criteria
        return ", ".join(
            f"option {key!r} is "
            + ("new" if key not in before else "described anew" if key in now else "missing")
            for key in before | now
            if key not in before or key not in now or before[key] != now[key]
        )
    return "its levels differ" if is_ordered(fitted) else "its criteria differ"
