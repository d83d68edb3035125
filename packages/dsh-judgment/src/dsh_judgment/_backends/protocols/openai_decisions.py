"""OpenAI's Decisions API, which takes text and images, and keeps its answers in lists."""

from typing import Any, Literal, assert_never

import msgspec

from dsh_judgment._answers.results import Abstain
from dsh_judgment._backends.seam import Request
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import bad_reply, quoted
from dsh_judgment._questions.checks import Batch, Checked, CheckedChoice, CheckedNoul, CheckedScore
from dsh_judgment._questions.content import CheckedState, as_text
from dsh_judgment._strict_json import unless_repeated
from dsh_judgment_contract import Image

from .images import data_url, parts_of

_REFUSAL = Abstain("refusal")
_SIDES = {"true": "Yes", "false": "No"}


class _WireProbability(msgspec.Struct, omit_defaults=True, gc=False):
    value: Any
    probability: Any = None
    label: Any = None


class WireAnswer(msgspec.Struct, omit_defaults=True, gc=False):
    """Its numbers are left for the validator to check."""

    type: Literal["predicate", "choice", "score", "refusal"]
    name: str
    probability: Any = None
    choice: Any = None
    score: Any = None
    probabilities: list[_WireProbability] | None = None
    confidence: Any = None


def body(settings: Settings, state: CheckedState, batch: Batch) -> object:
    given: object
    if state.images:
        given = [{"role": "user", "content": list(map(_part, parts_of(state)))}]
    else:
        given = as_text(state.content)
    fields = {"model": settings.model, "input": given, "questions": batch.encode_once(_questions)}
    return fields | settings.extra_body if settings.extra_body else fields


def _part(part: str | Image) -> dict[str, object]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part)}


def _questions(batch: Batch) -> object:
    return [_question(name, question) for name, question in batch.checked.items()]


def _question(name: str, question: Checked) -> dict[str, object]:
    prompt = as_text(question.instructions)
    if isinstance(question, CheckedNoul):
        # A predicate has no field for what yes and no mean.
        for side, meaning in (question.criteria or {}).items():
            prompt += f"\n{_SIDES[side]}: {as_text(meaning)}"
        return {"type": "predicate", "name": name, "instructions": prompt}
    if isinstance(question, CheckedChoice):
        choices = [
            {"value": value}
            if meaning is None
            else {"value": value, "description": as_text(meaning)}
            for value, meaning in question.criteria.items()
        ]
        return {"type": "choice", "name": name, "instructions": prompt, "choices": choices}
    if isinstance(question, CheckedScore):
        levels = [{"label": as_text(level)} for level in question.criteria]
        return {"type": "score", "name": name, "instructions": prompt, "levels": levels}
    assert_never(question)


def claims(request: Request, reply: dict[str, Any]) -> object:
    try:
        answers = msgspec.convert(reply.get("answers"), list[WireAnswer])
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = quoted(str(error).replace("`Repeated`", "a duplicate key"), 200)
        raise bad_reply("answer-shape", None, f"the answers are misshapen: {problem}") from None
    return unless_repeated([(answer.name, _claim(answer)) for answer in answers])


def _claim(answer: WireAnswer) -> object:
    if answer.type == "predicate":
        return {"type": "noul", "noul": answer.probability, "confidence": answer.confidence}
    if answer.type == "refusal":
        return _REFUSAL
    value_type, entries = str if answer.type == "choice" else int, answer.probabilities or ()
    pairs = [(str(e.value), e.probability) for e in entries if type(e.value) is value_type]
    if len(pairs) != len(entries):
        detail = f"an entry of the {answer.type}'s distribution has a value of the wrong type"
        raise bad_reply("answer-shape", answer.name, detail, len(entries))
    return {
        "type": answer.type,
        "choice": answer.choice,
        "score": answer.score,
        "probabilities": unless_repeated(pairs) if entries else None,
        "confidence": answer.confidence,
    }
