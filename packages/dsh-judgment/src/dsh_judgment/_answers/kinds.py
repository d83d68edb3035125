"""What differs between a noul, a choice and a score, so that other modules can treat them alike.

Every question has labels, which are the answers that it allows, and every answer gives each label
a probability. A module should name a kind only to check it, or to spell it for a model or a file.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, assert_never

from dsh_judgment._errors import bad_request
from dsh_judgment._questions.builders import likeliest_level
from dsh_judgment._questions.checks import (
    DETAIL_KEY,
    Checked,
    CheckedChoice,
    CheckedNoul,
    CheckedScore,
    option_text,
)
from dsh_judgment_contract import Answer, ChoiceAnswer, Content, NoulAnswer, Questions, ScoreAnswer

from .results import Abstain

Label: TypeAlias = bool | str | int
"""A yes or no, the text of an option's id, or a level counted from 0."""
PlainClaim: TypeAlias = dict[str, Any]
"""An answer as `system-one` spells it, which the validator has yet to check."""


def labels_of(question: Checked) -> dict[Label, Content | None]:
    """No and yes, the options or the levels, in order, each with its description if it has one."""
    if isinstance(question, CheckedNoul):
        criteria = question.criteria or {}
        return {False: criteria.get("false"), True: criteria.get("true")}
    if isinstance(question, CheckedChoice):
        return dict(question.criteria.items())
    if isinstance(question, CheckedScore):
        return dict(enumerate(question.criteria))
    assert_never(question)


def is_ordered(question: Checked) -> bool:
    """Whether the labels form a scale, on which a near miss is better than a far one."""
    return isinstance(question, CheckedScore)


def questions_from_wire(sent: Mapping[str, Mapping[str, Any]]) -> Questions:
    """Our questions, not yet checked, from those that are spelled as in `system-one`."""
    questions: dict[str, Any] = {}
    for name, question in sent.items():
        if (kind := question["type"]) not in DETAIL_KEY:
            detail = f"a judge answers nouls, choices and scores, but not a {kind}"
            raise bad_request("question-identity", name, detail)
        questions[name] = {"kind": kind, "prompt": question["instructions"] or ""}
        if (criteria := question["criteria"]) is not None or kind != "noul":
            questions[name][DETAIL_KEY[kind]] = criteria
    return questions


def claim_of(question: Checked, probabilities: Sequence[float]) -> PlainClaim:
    """The answer that follows from a probability for each label, in the order of `labels_of`."""
    if isinstance(question, CheckedNoul):
        return {"type": "noul", "noul": probabilities[1]}
    if isinstance(question, CheckedChoice):
        by_option = dict(zip(question.criteria, probabilities, strict=True))
        chosen = max(by_option, key=by_option.__getitem__)
        return {"type": "choice", "choice": chosen, "probabilities": by_option}
    if isinstance(question, CheckedScore):
        mean = sum(level * p for level, p in enumerate(probabilities))
        return {
            "type": "score",
            # A sum a little above 1 is allowed, and could carry the mean off the scale.
            "score": min(mean, len(probabilities) - 1),
            "probabilities": _by_level(probabilities),
        }
    assert_never(question)


def probabilities_of(answer: Answer) -> dict[Label, float]:
    """Each label's probability. An abstention has none."""
    match answer.kind:
        case "noul":
            return {False: 1 - answer.probability, True: answer.probability}
        case "choice":
            return {option_text(option): p for option, p in answer.probabilities.items()}
        case "score":
            return dict(enumerate(answer.probabilities))
        case "abstain":
            return {}
    assert_never(answer)


def is_yes(answer: NoulAnswer) -> bool:
    return answer.probability > 0.5


def picked_label(answer: Answer) -> Label | None:
    """The likelier of yes and no, the chosen option or the likeliest level. None if abstained."""
    match answer.kind:
        case "noul":
            return is_yes(answer)
        case "choice":
            return option_text(answer.option_id)
        case "score":
            return likeliest_level(answer)
        case "abstain":
            return None
    assert_never(answer)


def expected_level(answer: Answer) -> float | None:
    """Where the answer lies on its scale. None unless its question `is_ordered`."""
    return answer.value if answer.kind == "score" else None


def answer_document(answer: Answer) -> dict[str, Any]:
    """The answer as camelCase JSON, which `stored_claim` reads back."""
    fields: dict[str, Any]
    if answer.kind == "abstain":
        return {"kind": "abstain", "reason": answer.reason}
    if answer.kind == "noul":
        fields = {"probability": answer.probability}
    elif answer.kind == "choice":
        fields = {"optionId": picked_label(answer), "probabilities": probabilities_of(answer)}
    elif answer.kind == "score":
        fields = {"value": answer.value, "probabilities": list(answer.probabilities)}
    else:
        assert_never(answer)
    return {"kind": answer.kind, **fields, "confidence": answer.confidence}


def stored_claim(document: object) -> PlainClaim | Abstain:
    """What an `answer_document` claims. The validator refuses what comes of anything else."""
    match document:
        case {"kind": "abstain", "reason": "refusal" | "no-answer" as reason}:
            return Abstain(reason)
        case {"kind": "noul", "probability": probability, **rest}:
            claim = {"type": "noul", "noul": probability}
        case {"kind": "choice", "optionId": chosen, "probabilities": by_option, **rest}:
            claim = {"type": "choice", "choice": chosen, "probabilities": by_option}
        case {"kind": "score", "value": value, "probabilities": [*levels], **rest}:
            claim = {"type": "score", "score": value, "probabilities": _by_level(levels)}
        case _:
            return {}
    return claim | {"confidence": rest.get("confidence")}


def confidence_of(answer: ChoiceAnswer[Any] | ScoreAnswer) -> float:
    """The server's own confidence, or else the one that TypeSafe and OpenAI would give."""
    if answer.confidence is not None:
        return answer.confidence
    return _confidence(list(probabilities_of(answer).values()), answer.kind == "score")


def completed_claim(question: Checked, claim: PlainClaim) -> PlainClaim:
    """With just the fields that `system-one` defines, and its own meaning of `confidence`."""
    if isinstance(question, CheckedNoul):
        return {"type": "noul", "noul": claim["noul"]}
    confidence = _confidence(list(claim["probabilities"].values()), is_ordered(question))
    if isinstance(question, CheckedScore):
        return claim | {"confidence": confidence, "legend": _by_level(question.criteria)}
    return claim | {"confidence": confidence}


def _confidence(probabilities: list[float], ordered: bool) -> float:
    """How far a distribution is from an even one, from 0 to 1, by both vendors' formulas."""
    count, top = len(probabilities), max(probabilities)
    if ordered:
        mode = probabilities.index(top)
        spread = sum(p * abs(level - mode) for level, p in enumerate(probabilities))
        even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        confidence = 1 - spread / even_spread
    else:
        confidence = (top - 1 / count) / (1 - 1 / count)
    return min(1.0, max(0.0, confidence))


def _by_level(values: Sequence[object]) -> dict[str, object]:
    return {str(level): value for level, value in enumerate(values)}
