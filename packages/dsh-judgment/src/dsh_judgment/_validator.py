"""The rules that every reply must pass, whatever its protocol.

A claim is an answer as the server sent it, spelled as in `system-one`, or an `Abstain`.
Nothing is repaired, defaulted or rounded, and one broken rule rejects the whole batch.
"""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from operator import mul
from typing import Any

from dsh_judgment_contract import (
    FLOAT_SLACK,
    MAX_SCORE_LEVELS,
    NORMALIZATION_TOLERANCE,
    SCORE_ROUNDING_ERROR,
    SCORE_TOLERANCE,
    Answer,
    JudgmentError,
)

from ._errors import bad_reply, excerpt
from ._questions import Batch, CheckedChoice, CheckedNoul
from ._results import Abstain, ChoiceAnswer, NoulAnswer, ScoreAnswer
from ._strict_json import Repeated

_COUNTS = range(MAX_SCORE_LEVELS + 1)
_LEVEL_KEYS = [tuple(map(str, range(count))) for count in _COUNTS]
_SCORE_TOLERANCES = [
    SCORE_TOLERANCE + SCORE_ROUNDING_ERROR * (1 + n * (n - 1) / 2) for n in _COUNTS
]
_LOWEST_SUM = 1 - NORMALIZATION_TOLERANCE - FLOAT_SLACK
_HIGHEST_SUM = 1 + NORMALIZATION_TOLERANCE + FLOAT_SLACK
_VERSION_OR_DATE = re.compile(r"[-.@:_]v?\d[\d.-]*")
_ALIASES = ("-latest", "-preview", ":latest")


def check_model(named: object, configured: str, expected: str | None) -> str:
    """The model that the reply names, if it is the one that was asked for."""
    if type(named) is not str or not named or not named.isprintable():
        raise bad_reply("model-name", None, "the reply does not name its model")
    if expected is not None:
        if fnmatchcase(named, expected):
            return named
    elif (
        named == configured
        or configured.endswith(_ALIASES)
        or (named.startswith(configured) and _VERSION_OR_DATE.fullmatch(named, len(configured)))
    ):
        return named
    detail = (
        f"the reply is from model {excerpt(named)!r}, not {expected or configured!r}; if that is "
        "right, set the connection's expectModel"
    )
    raise bad_reply("model-name", None, detail)


def check_answers(claims: object, batch: Batch, argmax_tolerance: float) -> dict[str, Answer]:
    if type(claims) is not dict or claims.keys() != batch.checked.keys():
        raise _wrong_set(claims, batch.checked)
    answers: dict[str, Answer] = {}
    for name, question in batch.checked.items():
        claim = claims[name]
        if type(claim) is not dict:
            if type(claim) is not Abstain:
                raise bad_reply("answer-shape", name, f"the answer is {_describe(claim)}")
            answers[name] = claim
            continue
        confidence = claim.get("confidence")
        if confidence is not None and not (type(confidence) is float and 0 <= confidence <= 1):
            confidence = _probability(name, "the confidence", confidence)
        kind = claim.get("type")
        if isinstance(question, CheckedNoul):
            if kind != "noul":
                raise _wrong_kind(name, "noul", kind)
            yes = claim.get("noul")
            if not (type(yes) is float and 0 <= yes <= 1):
                yes = _probability(name, "the probability", yes)
            answers[name] = NoulAnswer(yes, confidence)
        elif isinstance(question, CheckedChoice):
            if kind != "choice":
                raise _wrong_kind(name, "choice", kind)
            chosen, by_text = _choice(name, claim, question.criteria, argmax_tolerance)
            if ids := batch.option_ids.get(name):
                chosen, by_text = ids[chosen], {ids[text]: p for text, p in by_text.items()}
            answers[name] = ChoiceAnswer(chosen, by_text, confidence)
        elif kind == "score":
            answers[name] = _score(name, claim, len(question.criteria), confidence)
        else:
            raise _wrong_kind(name, "score", kind)
    return answers


def _choice(
    name: str, claim: dict[str, Any], options: Collection[str], tolerance: float
) -> tuple[Any, dict[Any, float]]:
    probabilities, largest = _distribution(name, claim.get("probabilities"), options)
    chosen = claim.get("choice")
    if type(chosen) is not str or chosen not in probabilities:
        detail = f"the chosen option is {_describe(chosen)}, which was not offered"
        raise bad_reply("answer-shape", name, detail, len(options))
    if largest - probabilities[chosen] > tolerance + FLOAT_SLACK:
        detail = (
            f"the chosen option has probability {probabilities[chosen]:.7g} but another has "
            f"{largest:.7g}; for a server that rounds, set the connection's argmaxTolerance"
        )
        raise bad_reply("argmax-consistent", name, detail, len(options), tolerance=tolerance)
    return chosen, probabilities


def _score(name: str, claim: dict[str, Any], count: int, confidence: float | None) -> ScoreAnswer:
    by_level, _ = _distribution(name, claim.get("probabilities"), _LEVEL_KEYS[count])
    probabilities = tuple(by_level.values())
    value = claim.get("score")
    if type(value) is not float and type(value) is not int:
        raise bad_reply("answer-shape", name, f"the score is {_describe(value)}", count)
    mean = sum(map(mul, probabilities, _COUNTS))
    tolerance = _SCORE_TOLERANCES[count]
    if not -FLOAT_SLACK <= value <= count - 1 + FLOAT_SLACK:
        detail = f"the score {_describe(value)} is off the scale of 0 to {count - 1}"
    elif abs(value - mean) > tolerance + FLOAT_SLACK:
        detail = f"the score is {value:.7g} but its distribution's mean is {mean:.7g}"
    else:
        return ScoreAnswer(float(value), probabilities, confidence)
    raise bad_reply("score-consistent", name, detail, count, tolerance=tolerance)


def _distribution(name: str, sent: object, keys: Collection[str]) -> tuple[dict[str, float], float]:
    """The probabilities in the question's order, and the largest of them."""
    count = len(keys)
    if type(sent) is not dict or len(sent) != count:
        raise _incomplete(name, sent, keys)
    ordered = {}
    total = largest = 0.0
    for key in keys:
        probability = sent.get(key)
        if not (type(probability) is float and 0.0 <= probability <= 1.0):
            if key not in sent:
                raise _incomplete(name, sent, keys)
            probability = _probability(name, "a probability", probability, count)
        if probability > largest:
            largest = probability
        total += probability
        ordered[key] = probability
    if not _LOWEST_SUM <= total <= _HIGHEST_SUM:
        detail = f"its {count} probabilities sum to {total:.7g}, not 1 ± {NORMALIZATION_TOLERANCE}"
        if count > 16:
            detail += "; ask again with 16 options or fewer"
        total = round(total, 12)
        raise bad_reply(
            "distribution-normalized", name, detail, count, total, NORMALIZATION_TOLERANCE
        )
    return ordered, largest


def _probability(name: str, what: str, value: object, count: int | None = None) -> float:
    if type(value) is not float and type(value) is not int:
        raise bad_reply("answer-shape", name, f"{what} is {_describe(value)}, not a number", count)
    if not 0 <= value <= 1:
        detail = f"{what} is {_describe(value)}, which is not between 0 and 1"
        raise bad_reply("probability-range", name, detail, count)
    return float(value)


def _wrong_set(claims: object, names: Collection[str]) -> JudgmentError:
    if isinstance(claims, Repeated):
        return bad_reply("answer-set-equality", excerpt(claims.key), "it is answered twice")
    if not isinstance(claims, dict):
        return bad_reply("answer-shape", None, f"the reply's answers are {_describe(claims)}")
    if missing := [name for name in names if name not in claims]:
        return bad_reply("answer-set-equality", missing[0], "the reply has no answer to it")
    extra = next(name for name in claims if name not in names)
    return bad_reply("answer-set-equality", excerpt(extra), "it is answered but was not asked")


def _wrong_kind(name: str, asked: str, kind: object) -> JudgmentError:
    return bad_reply("answer-shape", name, f"a {asked} got an answer of type {_describe(kind)}")


def _incomplete(name: str, sent: object, keys: Collection[str]) -> JudgmentError:
    if isinstance(sent, Repeated):
        detail = f"the distribution has a duplicate entry for {_describe(sent.key)}"
    elif not isinstance(sent, dict):
        return bad_reply("answer-shape", name, f"the distribution is {_describe(sent)}", len(keys))
    elif missing := [key for key in keys if key not in sent]:
        detail = f"the distribution has no entry for {_describe(missing[0])}"
    else:
        extra = next(key for key in sent if key not in keys)
        detail = f"the distribution has an entry for {_describe(extra)}, which was not offered"
    return bad_reply("distribution-complete", name, detail, len(keys))


def _describe(value: object) -> str:
    match value:
        case None:
            return "null or missing"
        case bool():
            return f"the boolean {str(value).lower()}"
        case str():
            return f"the string {excerpt(value)!r}"
        case float() | int():
            return "NaN" if value != value else excerpt(str(value))
        case Repeated():
            return f"an object with the duplicate key {excerpt(value.key)!r}"
    return "a list" if isinstance(value, list) else "an object"
