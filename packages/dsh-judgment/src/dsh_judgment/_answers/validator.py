"""The rules that every reply must pass, whatever its protocol.

Each answer arrives as a `Claim`, as a plain value in a claim's shape, or as an `Abstain`.
Nothing is repaired, defaulted or rounded, and one broken rule rejects the whole batch.
"""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from math import inf
from operator import itemgetter
from typing import Any, assert_never

from dsh_judgment._errors import bad_reply, excerpt, quoted
from dsh_judgment._questions.checks import Batch, CheckedChoice, CheckedNoul, CheckedScore
from dsh_judgment._strict_json import Repeated
from dsh_judgment_contract import (
    FLOAT_SLACK,
    MAX_SCORE_LEVELS,
    NORMALIZATION_TOLERANCE,
    SCORE_ROUNDING_ERROR,
    SCORE_TOLERANCE,
    Answer,
    JudgmentError,
)

from .claims import ChoiceClaim, NoulClaim, ScoreClaim, as_claim, describe
from .results import Abstain, ChoiceAnswer, NoulAnswer, ScoreAnswer

_COUNTS = range(MAX_SCORE_LEVELS + 1)
_LEVEL_KEYS = [tuple(map(str, range(count))) for count in _COUNTS]
_IN_LEVEL_ORDER = {len(keys): itemgetter(*keys) for keys in _LEVEL_KEYS if keys}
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
        f"the reply is from model {quoted(named)}, not {expected or configured!r}; if that is "
        "right, set the connection's expectModel"
    )
    raise bad_reply("model-name", None, detail)


def check_answers(claims: object, batch: Batch, argmax_tolerance: float) -> dict[str, Answer]:
    if type(claims) is not dict or claims.keys() != batch.checked.keys():
        raise wrong_set(claims, batch.checked)
    answers: dict[str, Answer] = {}
    for name, question in batch.checked.items():
        claim = claims[name]
        if type(claim) is Abstain:
            answers[name] = claim
        elif type(question) is CheckedChoice:
            if type(claim) is not ChoiceClaim:
                claim = as_claim(name, claim, ChoiceClaim, len(question.criteria))
            ids = batch.option_ids.get(name)
            answers[name] = _choice(name, claim, question.criteria, ids, argmax_tolerance)
        elif type(question) is CheckedNoul:
            if type(claim) is not NoulClaim:
                claim = as_claim(name, claim, NoulClaim)
            answers[name] = NoulAnswer(claim.noul, claim.confidence)
        elif type(question) is CheckedScore:
            if type(claim) is not ScoreClaim:
                claim = as_claim(name, claim, ScoreClaim, len(question.criteria))
            answers[name] = _score(name, claim, len(question.criteria))
        else:
            assert_never(question)
    return answers


def _choice(
    name: str,
    claim: ChoiceClaim,
    options: dict[str, Any],
    callers_ids: dict[str, Any] | None,
    tolerance: float,
) -> ChoiceAnswer:
    # Merging keeps the options' order, and grows if an entry was not offered.
    probabilities, count = options | claim.probabilities, len(options)
    if not count == len(probabilities) == len(claim.probabilities):
        raise _incomplete(name, claim.probabilities, options)
    values = probabilities.values()
    if not _LOWEST_SUM <= (total := sum(values)) <= _HIGHEST_SUM:
        raise _not_normalized(name, total, count)
    if (chosen := probabilities.get(claim.choice)) is None:
        detail = f"the choice is {describe(claim.choice)}, which was not offered"
        raise bad_reply("answer-shape", name, detail, count)
    # An option with half of the total cannot be beaten.
    if chosen + chosen < total and max(values) - chosen > tolerance + FLOAT_SLACK:
        detail = (
            f"the chosen option has probability {chosen:.7g} but another has {max(values):.7g}; "
            "for a server that rounds, set the connection's argmaxTolerance"
        )
        raise bad_reply("argmax-consistent", name, detail, count, tolerance=tolerance)
    if callers_ids is None:
        return ChoiceAnswer(claim.choice, probabilities, claim.confidence)
    probabilities = dict(zip(callers_ids.values(), values, strict=True))
    return ChoiceAnswer(callers_ids[claim.choice], probabilities, claim.confidence)


def check_distribution(name: str, sent: object, keys: Collection[str]) -> dict[str, float]:
    """For a protocol that gets only a distribution, and derives the rest of its claim from it."""
    # There is no chosen option to check, so the first stands in, with an unlimited tolerance.
    plain = {"type": "choice", "choice": next(iter(keys)), "probabilities": sent}
    claim = as_claim(name, plain, ChoiceClaim, len(keys))
    return dict(_choice(name, claim, dict.fromkeys(keys), None, inf).probabilities)


def _score(name: str, claim: ScoreClaim, count: int) -> ScoreAnswer:
    try:
        probabilities = _IN_LEVEL_ORDER[count](claim.probabilities)
    except KeyError:
        probabilities = None
    if probabilities is None or len(claim.probabilities) != count:
        raise _incomplete(name, claim.probabilities, _LEVEL_KEYS[count])
    total = mean = level = 0.0
    for probability in probabilities:
        total += probability
        mean += level * probability
        level += 1.0
    if not _LOWEST_SUM <= total <= _HIGHEST_SUM:
        raise _not_normalized(name, total, count)
    value, tolerance = claim.score, _SCORE_TOLERANCES[count]
    if not -FLOAT_SLACK <= value <= count - 1 + FLOAT_SLACK:
        detail = f"the score is {describe(value)}, which is off the scale of 0 to {count - 1}"
    elif abs(value - mean) > tolerance + FLOAT_SLACK:
        detail = f"the score is {value:.7g} but its distribution's mean is {mean:.7g}"
    else:
        return ScoreAnswer(value, probabilities, claim.confidence)
    raise bad_reply("score-consistent", name, detail, count, tolerance=tolerance)


def wrong_set(claims: object, names: Collection[str]) -> JudgmentError:
    if isinstance(claims, Repeated):
        return bad_reply("answer-set-equality", excerpt(claims.key), "it is answered twice")
    if not isinstance(claims, dict):
        return bad_reply("answer-shape", None, f"the reply's answers are {describe(claims)}")
    if missing := [name for name in names if name not in claims]:
        return bad_reply("answer-set-equality", missing[0], "the reply has no answer to it")
    extra = next(name for name in claims if name not in names)
    return bad_reply("answer-set-equality", excerpt(extra), "it is answered but was not asked")


def _incomplete(name: str, sent: Collection[str], keys: Collection[str]) -> JudgmentError:
    if missing := [key for key in keys if key not in sent]:
        detail = f"the distribution has no entry for the string {excerpt(missing[0])!r}"
    else:
        extra = next(key for key in sent if key not in keys)
        detail = f"the distribution has an entry for {describe(extra)}, which was not offered"
    return bad_reply("distribution-complete", name, detail, len(keys))


def _not_normalized(name: str, total: float, count: int) -> JudgmentError:
    detail = f"its {count} probabilities sum to {total:.7g}, not 1 ± {NORMALIZATION_TOLERANCE}"
    if count > 16:
        detail += "; ask again with 16 options or fewer, as choose() does"
    numbers = (count, round(total, 12), NORMALIZATION_TOLERANCE)
    return bad_reply("distribution-normalized", name, detail, *numbers)
