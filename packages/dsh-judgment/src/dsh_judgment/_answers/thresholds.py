"""Thresholds that calibration assured, and the one rule for when an answer is undecided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

import msgspec

from dsh_judgment._config.fitted import read_thresholds
from dsh_judgment._config.formats import parse_json
from dsh_judgment._errors import not_configured
from dsh_judgment._questions.checks import DETAIL_KEY, Checked, check_questions
from dsh_judgment._questions.content import encode
from dsh_judgment_contract import FLOAT_SLACK, Answer, JudgmentError, Questions, Result
from dsh_support.files import StrPath, decode_text, write_atomically

from .kinds import is_yes, picked_label, probabilities_of

_VERSION: Final = 2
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
    ceilings: dict[str, _Probability] = {}
    """By option or level: another one stands only where this one's probability is lower."""
    floors: dict[str, _Probability | None] = {}
    """By option or level: it stands only from this probability up, or with None never."""


def is_undecided(answer: Answer, at_least: float | None, saved: Threshold | None) -> bool:
    """Whether the judge abstained, or its answer's probability is below either threshold."""
    likeliest = certainty(answer)
    # `not >=` and not `<`, so that a NaN from a third party's judge is undecided too.
    if likeliest is None or not likeliest + FLOAT_SLACK >= (at_least or 0):
        return True
    if saved is None:
        return False
    if answer.kind != "noul":
        return saved.top is None or likeliest < saved.top or not _is_within_limits(answer, saved)
    if is_yes(answer):
        return saved.yes is None or answer.probability < saved.yes
    return saved.no is None or answer.probability > saved.no


def _is_within_limits(answer: Answer, saved: Threshold) -> bool:
    if not saved.ceilings and not saved.floors:
        return True
    pick = str(picked_label(answer))
    others = {str(label): p for label, p in probabilities_of(answer).items()}
    own, floor = others.pop(pick), saved.floors.get(pick, 0)
    if floor is None or own < floor:
        return False
    return all(others[name] < p for name, p in saved.ceilings.items() if name in others)


def certainty(answer: Answer) -> float | None:
    """The probability of the likelier side, the chosen option or the likeliest level, if any."""
    picked = picked_label(answer)
    return None if picked is None else probabilities_of(answer)[picked]


def check_at_least(at_least: float | None) -> None:
    is_number = isinstance(at_least, int | float) and not isinstance(at_least, bool)
    if at_least is not None and not (is_number and 0 <= at_least <= 1):
        raise ValueError(f"at_least is a probability from 0 to 1, such as 0.9, not {at_least!r}")


class _File(msgspec.Struct, forbid_unknown_fields=True, rename="camel", omit_defaults=True):
    version: Literal[1, 2]
    model: str
    precision: _Probability
    questions: Annotated[dict[str, Threshold], msgspec.Meta(min_length=1)]


class _Fits(NamedTuple):
    """The later fits that have been found in a folder. An ask in flight may be any one's."""

    folder: Path
    by_model: dict[str, Mapping[str, Threshold]]


class Thresholds(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Each question's assured threshold, which holds only for that question and that model.

    `Form` and `Escalating` take it as `thresholds=`.

    Attributes:
        model: The model that was measured, as its replies name it.
        precision: The share of decided answers that is right, at 95% confidence.
        questions: By name, the question in full, with `yes` and `no` for a noul, or else `top`,
            `ceilings` and `floors`.
    """

    model: str
    precision: float
    questions: Mapping[str, Threshold]

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read saved thresholds.

        Args:
            path: A file that `calibrate --save` wrote, or the folder of a fitted judge.
                Thresholds from a folder follow it: after a new fit, they switch with the model.

        Raises:
            JudgmentError: The file is missing or damaged, or is from a newer release.
        """
        path = Path(path).expanduser()
        try:
            data = read_thresholds(path) if path.is_dir() else path.read_bytes()
            document = parse_json(decode_text(data))
            version = document.get("version") if isinstance(document, dict) else None
            if version not in (None, 1, _VERSION):
                raise ValueError(f"this release reads only versions 1 and {_VERSION}")
            stored = msgspec.convert(document, _File)
            check_questions({name: each.question for name, each in stored.questions.items()})
        except (OSError, ValueError, RecursionError, JudgmentError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise _stale(f"{path} cannot be read as thresholds: {cause}") from error
        loaded = cls(stored.model, stored.precision, stored.questions)
        if path.is_dir():
            # Not a field, since where they came from must change no comparison or fingerprint.
            vars(loaded)["_fits"] = _Fits(path.absolute(), {})
        return loaded

    def save(self, path: StrPath) -> None:
        """Replace the file at `path` in one step. Only its owner can read the new one."""
        stored = _File(_VERSION, self.model, self.precision, dict(self.questions))
        write_atomically(Path(path).expanduser(), msgspec.json.format(encode(stored)) + b"\n")

    def check_questions(self, questions: Questions) -> None:
        """Check that these thresholds are for `questions`, which may be fewer or more than theirs.

        Raises:
            JudgmentError: A question has changed, if only in the order of its options. Or one
                seems renamed: it is asked and not saved, while another is saved and not asked.
        """
        asked = check_questions(questions).checked
        new = [name for name in asked if name not in self.questions]
        gone = [name for name in self.questions if name not in asked]
        if new and gone:
            raise _stale(f"the thresholds are for the questions {gone}, not {new}")
        for name, question in asked.items():
            saved = self.questions.get(name)
            if saved and (change := question_change(saved.question, question)):
                raise _stale(f"question {name!r} has changed since its threshold was set: {change}")

    def for_result(self, result: Result) -> Mapping[str, Threshold]:
        """Each question's threshold for the model that gave `result`.

        Raises:
            JudgmentError: Neither these thresholds nor a later fit in their folder is for it.
        """
        if result.model == self.model:
            return self.questions
        fits: _Fits | None = vars(self).get("_fits")
        if fits and result.model not in fits.by_model:
            latest = self.load(fits.folder)
            same = {name: latest._for_same(each) for name, each in self.questions.items()}
            fits.by_model[latest.model] = {**latest.questions, **same}
        if fits and result.model in fits.by_model:
            return fits.by_model[result.model]
        error = _stale(f"the thresholds are for the model {self.model!r}, not {result.model!r}")
        error.fingerprint, error.usage = result.fingerprint, result.usage
        error.request_id = result.request_id
        raise error

    def check_model(self, result: Result) -> None:
        """Raise `JudgmentError` if another model answered."""
        self.for_result(result)

    def _for_same(self, earlier: Threshold) -> Threshold:
        """A fitted judge knows a question by its content, and a new fit may have renamed it."""
        alike = (each for each in self.questions.values() if each.question == earlier.question)
        return next(alike, Threshold(earlier.question))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), msgspec.structs.astuple(self), vars(self)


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


def question_change(old: dict[str, Any], asked: Checked) -> str | None:
    """How a question differs from an earlier `question_document`, if it does."""
    new = question_document(asked)
    # Compared as JSON, since a model sees the order of options and a dict's equality does not.
    key = next((key for key in old | new if encode(old.get(key)) != encode(new.get(key))), None)
    if key == "kind":
        return f"it was a {old[key]} and is a {new[key]}"
    if key == "options" and old[key].keys() != new[key].keys():
        added = [option for option in new[key] if option not in old[key]]
        removed = [option for option in old[key] if option not in new[key]]
        return f"its options gained {added or 'nothing'} and lost {removed or 'nothing'}"
    if key == "options":
        return (
            f"its options have {'another order' if old[key] == new[key] else 'other descriptions'}"
        )
    return key and f"its {key} {'is' if key == 'prompt' else 'are'} different"


def _stale(problem: str) -> JudgmentError:
    remedy = "make them again with `dsh-judgment calibrate --save` or `fit`"
    return not_configured(f"{problem}; {remedy}")
