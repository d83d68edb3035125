"""TypeSafe's protocol, which gateways and local servers copy. It has no way to abstain.

`dsh-judgment serve` adds one, for a request that says that it comes from our own client.
"""

from typing import Any

import msgspec

from dsh_judgment._answers.results import Abstain
from dsh_judgment._backends.seam import Request
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import Validation, bad_reply, failure
from dsh_judgment._questions.checks import Batch, Checked
from dsh_judgment._questions.content import CheckedState, as_text, encode

from .images import chat_part, data_url, format_of, parts_of


def body(settings: Settings, state: CheckedState, batch: Batch) -> object:
    questions = batch.encode_once(_for_ollama if settings.preset == "ollama" else _questions)
    fields: dict[str, object]
    fields = {"model": settings.model, "state": state.content, "questions": questions}
    if settings.preset == "served":
        fields["x_dsh_client"] = True
    if state.images:
        fields |= _with_images(settings, state)
    return fields | settings.extra_body if settings.extra_body else fields


def listed_image(number: int) -> str:
    """What stands in the state for an image that is sent in a list beside it."""
    return f"<image {number}>"


def _with_images(settings: Settings, state: CheckedState) -> dict[str, object]:
    """Each server has its own spelling. The encoder writes bytes as base64."""
    if settings.images == "typesafe":
        assets = {
            placeholder: {"type": "image", "format": format_of(image), "data_base64": image["data"]}
            for placeholder, image in state.images.items()
        }
        return {"assets": assets}
    if settings.images == "openrouter":
        return {"state": [p if isinstance(p, str) else chat_part(p) for p in parts_of(state)]}
    content = encode(state.content)
    for number, placeholder in enumerate(state.images, 1):
        content = content.replace(placeholder.encode(), listed_image(number).encode())
    is_bare = settings.images == "ollama"
    images = [image["data"] if is_bare else data_url(image) for image in state.images.values()]
    return {"state": msgspec.Raw(content), "images": images}


def _questions(batch: Batch) -> object:
    return batch.checked


def _for_ollama(batch: Batch) -> object:
    """Ollama refuses a description that is an object or a list."""
    return {name: _described_in_text(question) for name, question in batch.checked.items()}


def _described_in_text(question: Checked) -> Checked:
    given = question.criteria
    if isinstance(given, dict):
        texts = {key: None if value is None else as_text(value) for key, value in given.items()}
        return msgspec.structs.replace(question, criteria=texts)
    return msgspec.structs.replace(question, criteria=given and tuple(map(as_text, given)))


def claims(request: Request, reply: dict[str, Any]) -> object:
    usage = reply.get("usage")
    # Laya answers about the part of a long state that fits, and says so only here.
    if type(usage) is dict and usage.get("truncated"):
        message = "the server cut the state short before judging it; send a smaller state"
        raise failure("too-large", "validate-response", message)
    if request.settings.preset == "served" and "x_rejected" in reply:
        raise bad_reply(*msgspec.structs.astuple(msgspec.convert(reply["x_rejected"], Validation)))
    answers = reply.get("answers")
    if request.settings.preset == "served" and type(answers) is dict:
        return {name: _abstention(sent) or sent for name, sent in answers.items()}
    return answers


def _abstention(sent: object) -> Abstain | None:
    match sent:
        case {"type": "x_abstain", "reason": "refusal" | "no-answer" as reason}:
            return Abstain(reason)
    return None
