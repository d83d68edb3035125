"""Thresholds that calibration assured, and the one rule for when an answer is undecided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import msgspec

from dsh_judgment._config.fitted import read_thresholds
from dsh_judgment._config.formats import parse_json
from dsh_judgment._errors import not_configured
from dsh_judgment._questions.checks import DETAIL_KEY, Checked, check_questions
from dsh_judgment._questions.content import encode
from dsh_judgment_contract import FLOAT_SLACK, Answer, JudgmentError, Questions, Result
from dsh_support.files import StrPath, decode_text, write_atomically

from .kinds import is_yes, picked_label, probabilities_of

_VERSION: Final = 1
_Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Threshold(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What was assured for one question. Where nothing was, no answer is sure enough."""

    question: dict[str, Any]
    yes: _Probability | None = None
    """A noul's yes stands from this probability of yes up."""
    no: _Probability | None = None
    """A noul's no stands up to this probability of yes."""
    top: _Probability | None = None
    """The chosen option, or the likeliest level, stands from this probability up."""


def is_undecided(answer: Answer, at_least: float | None, saved: Threshold | None) -> bool:
    """Whether the judge abstained, or its answer's probability is below either threshold."""
    likeliest = certainty(answer)
    # `not >=` and not `<`, so that a NaN from a third party's judge is undecided too.
    if likeliest is None or not likeliest + FLOAT_SLACK >= (at_least or 0):
        return True
    if saved is None:
        return False
    if answer.kind != "noul":
        return saved.top is None or likeliest < saved.top
    if is_yes(answer):
        return saved.yes is None or answer.probability < saved.yes
    return saved.no is None or answer.probability > saved.no


def certainty(answer: Answer) -> float | None:
    """The probability of the likelier side, the chosen option or the likeliest level, if any."""
    picked = picked_label(answer)
    return None if picked is None else probabilities_of(answer)[picked]


def check_at_least(at_least: float | None) -> None:
    is_number = isinstance(at_least, int | float) and not isinstance(at_least, bool)
    if at_least is not None and not (is_number and 0 <= at_least <= 1):
        raise ValueError(f"at_least is a probability from 0 to 1, such as 0.9, not {at_least!r}")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    model: str
    precision: _Probability
    questions: Annotated[dict[str, Threshold], msgspec.Meta(min_length=1)]


class Thresholds(msgspec.Struct, frozen=True):
    """Each question's assured threshold, which holds only for that question and that model."""

    model: str
    """As its replies name it."""
    precision: float
    """The share of decided answers that is right, at 95% confidence."""
    questions: Mapping[str, Threshold]

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read what `calibrate --save` wrote, or `fit`'s folder. Raises `JudgmentError`."""
        path = Path(path).expanduser()
        try:
            data = read_thresholds(path) if path.is_dir() else path.read_bytes()
            document = parse_json(decode_text(data))
            if isinstance(document, dict) and document.get("version", _VERSION) != _VERSION:
                raise ValueError(f"this release reads only version {_VERSION}")
            stored = msgspec.convert(document, _File)
            check_questions({name: each.question for name, each in stored.questions.items()})
        except (OSError, ValueError, RecursionError, JudgmentError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise _stale(f"{path} cannot be read as thresholds: {cause}") from error
        return cls(stored.model, stored.precision, stored.questions)

    def save(self, path: StrPath) -> None:
        """Replace the file in one step."""
        stored = _File(_VERSION, self.model, self.precision, dict(self.questions))
        write_atomically(Path(path).expanduser(), msgspec.json.format(encode(stored)) + b"\n")

    def check_questions(self, questions: Questions) -> None:
        """Raise `JudgmentError` if a question was changed or renamed since it was measured."""
        asked = check_questions(questions).checked
        new = [name for name in asked if name not in self.questions]
        gone = [name for name in self.questions if name not in asked]
        if new and gone:
            raise _stale(f"the thresholds are for the questions {gone}, not {new}")
        for name, question in asked.items():
            saved = self.questions.get(name)
            if saved and (change := _change(saved.question, question_document(question))):
                raise _stale(f"question {name!r} has changed since its threshold was set: {change}")

    def check_model(self, result: Result) -> None:
        """Raise `JudgmentError` if another model answered."""
        if result.model != self.model:
            error = _stale(f"the thresholds are for the model {self.model!r}, not {result.model!r}")
            error.fingerprint, error.usage = result.fingerprint, result.usage
            error.request_id = result.request_id
            raise error


def check_thresholds(thresholds: object) -> None:
    if not isinstance(thresholds, Thresholds):
        given = type(thresholds).__name__
        raise TypeError(f"thresholds takes Thresholds.load(path), not a {given}")


def question_document(question: Checked) -> dict[str, Any]:
    """A question as a file of questions would hold it."""
    spelled = msgspec.json.decode(encode(question))
    document = {"kind": spelled["type"], "prompt": spelled["instructions"]}
    if "criteria" in spelled:
        document[DETAIL_KEY[spelled["type"]]] = spelled["criteria"]
    return document


def _change(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    # Compared as JSON, since a model sees the order of options and a dict's equality does not.
    key = next((key for key in old | new if encode(old.get(key)) != encode(new.get(key))), None)
    if key == "kind":
        return f"it was a {old[key]} and is a {new[key]}"
    if key == "options" and old[key].keys() != new[key].keys():
        added = [option for option in new[key] if option not in old[key]]
        removed = [option for option in old[key] if option not in new[key]]
        return f"its options gained {added or 'nothing'} and lost {removed or 'nothing'}"
    if key == "options":
        return "its options have another order or other descriptions"
    return key and f"its {key} {'is' if key == 'prompt' else 'are'} different"


def _stale(problem: str) -> JudgmentError:
    remedy = "make them again with `dsh-judgment calibrate --save` or `fit`"
    return not_configured(f"{problem}; {remedy}")
