"""TypeSafe's protocol, which gateways and local servers copy. It has no way to abstain."""

from typing import Any

from dsh_judgment._backends.seam import Request
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import Batch
from dsh_judgment_contract import State


def body(settings: Settings, state: State, batch: Batch) -> object:
    return {"model": settings.model, "state": state, "questions": batch.encode_once(_questions)}


def _questions(batch: Batch) -> object:
    return batch.checked


def claims(request: Request, reply: dict[str, Any]) -> object:
    usage = reply.get("usage")
    # Laya answers about the part of a long state that fits, and says so only here.
    if type(usage) is dict and usage.get("truncated"):
        message = "the server cut the state short before judging it; send a smaller state"
        raise failure("too-large", "validate-response", message)
    return reply.get("answers")
