"""The server's side of both protocols: reading a request, and spelling scripted answers."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from enum import Enum, IntEnum
from typing import Any, Literal, TypeAlias, assert_never

from dsh_judgment._answers.kinds import claim_of, completed_claim
from dsh_judgment._answers.results import Abstain
from dsh_judgment._backends.protocols.system_one import listed_image
from dsh_judgment._questions.checks import (
    DETAIL_KEY,
    Checked,
    CheckedChoice,
    CheckedNoul,
    CheckedScore,
    check_questions,
    option_text,
)
from dsh_judgment._questions.content import as_text, with_images
from dsh_judgment._questions.images import AS_BASE64, image, is_image_as_text
from dsh_judgment_contract import Image, Question
from dsh_support.http import Reply

from ._script import Abstains, Ask, RawReply, Scripted, ScriptError

Spoken: TypeAlias = Literal["system-one", "openai-decisions"]
_Spelled: TypeAlias = dict[str, Any]
_IMAGE_DATA = re.compile(f'[",](?:{AS_BASE64.pattern})[^"]*'.encode())

ANY_IMAGE = "llama-cpp"
"""A spelling of images that has no limits, so that a test may use a single pixel."""


def read_ask(protocol: Spoken, request: Any) -> Ask:
    """Raises `LookupError`, `TypeError` or `AttributeError` for a request of another shape."""
    if protocol == "system-one":
        questions = {name: _from_system_one(sent) for name, sent in request["questions"].items()}
        return Ask(_state(request), questions)
    questions = {sent["name"]: _from_decisions(sent) for sent in request["questions"]}
    match request["input"]:
        case [{"role": "user", "content": list(parts)}] if any(map(is_image_as_text, parts)):
            return Ask(
                [p["text"] if "text" in p else _image(p["image_url"]) for p in parts], questions
            )
    return Ask(request["input"], questions)


def _state(request: Any) -> Any:
    """With its images where they stood, in whichever server's spelling they came."""
    state = request["state"]
    if isinstance(state, list):
        state = [
            _image(p["image_url"]["url"]) if type(p) is dict and is_image_as_text(p) else p
            for p in state
        ]
    assets, listed = request.get("assets", {}), enumerate(request.get("images", ()), 1)
    images = {name: _image(asset["data_base64"]) for name, asset in assets.items()}
    images |= {listed_image(number): _image(sent) for number, sent in listed}
    return with_images(state, images) if images else state


def _image(sent: str) -> Image:
    """From a data URL or bare base64. A client's text must never be taken for a path."""
    return image(b64decode(sent.rpartition(",")[2], validate=True))


def _from_system_one(sent: Any) -> Question:
    question: Any = {"kind": sent["type"], "prompt": sent.get("instructions") or ""}
    if sent.get("criteria") is not None:
        question[DETAIL_KEY[sent["type"]]] = sent["criteria"]
    asked: Question = question
    return asked


def _from_decisions(sent: Any) -> Question:
    prompt = sent["instructions"]
    if sent["type"] == "predicate":
        return {"kind": "noul", "prompt": prompt}
    if sent["type"] == "choice":
        options = {option["value"]: option.get("description") for option in sent["choices"]}
        return {"kind": "choice", "prompt": prompt, "options": options}
    return {"kind": sent["type"], "prompt": prompt, "levels": [x["label"] for x in sent["levels"]]}


def scripted_claims(ask: Ask, answers: Mapping[str, Scripted]) -> dict[str, _Spelled | Abstain]:
    """The answers as `system-one` spells them. Bad numbers are left for the validator to find."""
    claims = {}
    for name, question in check_questions(ask.questions).checked.items():
        if name not in answers:
            raise ScriptError(f"the script has no answer to {name!r}, only to {list(answers)}")
        claims[name] = _claim(name, question, answers[name])
    return claims


def _claim(name: str, question: Checked, answer: Scripted) -> _Spelled | Abstain:
    if isinstance(answer, Abstains):
        return Abstain(answer.reason)
    if isinstance(question, CheckedNoul):
        if isinstance(answer, int | float):
            return claim_of(question, [1 - answer, float(answer)])
        wanted = "a probability, True or False"
    elif isinstance(question, CheckedChoice):
        if isinstance(answer, str | Enum):
            answer = {answer: 1.0}
        if isinstance(answer, Mapping):
            given = {_id_text(option): _plain(p) for option, p in answer.items()}
            if given.keys() <= question.criteria.keys() and _are_numbers(list(given.values())):
                return _completed(
                    question, [given.get(option, 0.0) for option in question.criteria]
                )
        wanted = f"one of {list(question.criteria)}, or a mapping from those to probabilities"
    elif isinstance(question, CheckedScore):
        levels = range(len(question.criteria))
        if isinstance(answer, IntEnum):
            answer = sorted(type(answer)).index(answer)
        if type(answer) is int and answer in levels:
            answer = [float(level == answer) for level in levels]
        if isinstance(answer, Sequence) and len(answer) == len(levels) and _are_numbers(answer):
            return _completed(question, [float(p) for p in answer])
        wanted = f"a level from 0 to {levels[-1]}, or a list of {len(levels)} probabilities"
    else:
        assert_never(question)
    raise ScriptError(f"the script answers {name!r} with {answer!r}; give {wanted}")


def _id_text(option: object) -> object:
    return option_text(option) if isinstance(option, str | Enum) else None


def _plain(number: float) -> float:
    """The validator takes no subclass of `float`, such as NumPy's."""
    return float(number) if isinstance(number, float) else number


def _are_numbers(values: Sequence[object]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _completed(question: Checked, probabilities: list[float]) -> _Spelled:
    return completed_claim(question, claim_of(question, probabilities))


def spell_answers(protocol: Spoken, claims: dict[str, _Spelled | Abstain]) -> object:
    for name, claim in claims.items():
        if isinstance(claim, Abstain) and (protocol == "system-one" or claim.reason != "refusal"):
            raise ScriptError(
                f"{protocol} cannot abstain from {name!r} with {claim.reason!r}; a server can "
                "only refuse, over openai-decisions, and a FakeJudge can do both"
            )
    if protocol == "system-one":
        return claims
    return [{"name": name} | _as_decision(claim) for name, claim in claims.items()]


def _as_decision(claim: _Spelled | Abstain) -> _Spelled:
    if isinstance(claim, Abstain):
        return {"type": "refusal"}
    if claim["type"] == "noul":
        return {"type": "predicate", "probability": claim["noul"]}
    legend = claim.pop("legend", None)
    entries = [
        {"value": int(key), "label": as_text(legend[key]), "probability": p}
        if legend
        else {"value": key, "probability": p}
        for key, p in claim["probabilities"].items()
    ]
    return claim | {"probabilities": entries}


def tokens_in(request: bytes) -> int:
    """An image's base64 is left out, or one photo would spend a test's quota."""
    return len(_IMAGE_DATA.sub(b"", request)) // 4


def answering(model: str, answers: object, request: bytes) -> RawReply:
    usage = {"input_tokens": tokens_in(request), "output_tokens": 0}
    return RawReply({"model": model, "answers": answers, "usage": usage})


def encode_reply(raw: RawReply) -> Reply:
    # Unlike msgspec, `json` writes a scripted NaN as it is.
    body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
    headers = {name.lower(): value for name, value in raw.headers.items()}
    headers.setdefault("content-type", "application/json")
    return Reply(raw.status, headers, body.encode() if isinstance(body, str) else body)
