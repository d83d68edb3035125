"""OpenAI's Decisions API, which takes only text and keeps its answers in lists."""

from typing import Any

from dsh_judgment_contract import State

from .._config.schema import Settings
from .._content import as_text
from .._errors import bad_reply
from .._questions import Batch, Checked, CheckedChoice, CheckedNoul
from .._results import Abstain
from .._strict_json import unless_repeated

TOKEN_FIELDS = ("input_tokens", "output_tokens")

_REFUSAL = Abstain("refusal")
_SIDES = {"true": "Yes", "false": "No"}


def request(settings: Settings, state: State, batch: Batch) -> object:
    questions = [_question(name, question) for name, question in batch.checked.items()]
    return {"model": settings.model, "input": as_text(state), "questions": questions}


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
    levels = [{"label": as_text(level)} for level in question.criteria]
    return {"type": "score", "name": name, "instructions": prompt, "levels": levels}


def claims(settings: Settings, reply: dict[str, Any], batch: Batch) -> object:
    answers = reply.get("answers")
    if type(answers) is not list:
        raise bad_reply("answer-shape", None, "the reply has no list of answers")
    if not all(type(answer) is dict and type(answer.get("name")) is str for answer in answers):
        raise bad_reply("answer-shape", None, "an answer has no name, or repeats a key")
    return unless_repeated([(answer["name"], _claim(answer)) for answer in answers])


def _claim(answer: dict[str, Any]) -> object:
    match kind := answer.get("type"):
        case "refusal":
            return _REFUSAL
        case "predicate":
            return answer | {"type": "noul", "noul": answer.get("probability")}
        case "choice" | "score":
            return answer | {
                "probabilities": _distribution(answer, str if kind == "choice" else int)
            }
    raise bad_reply("answer-shape", answer["name"], "the answer's type is unknown or missing")


def _distribution(answer: dict[str, Any], value_type: type) -> object:
    entries = answer.get("probabilities")
    if type(entries) is list:
        pairs = [
            (str(value), entry.get("probability"))
            for entry in entries
            if type(entry) is dict and type(value := entry.get("value")) is value_type
        ]
        if len(pairs) == len(entries):
            return unless_repeated(pairs)
    detail = "the distribution is not a list of entries that each have one value of the right type"
    raise bad_reply("answer-shape", answer["name"], detail)
