"""Reading what surrounds a reply's answers: its JSON, its usage and its request id."""

from typing import Any, TypedDict

import msgspec

from dsh_judgment import _strict_json
from dsh_judgment._answers.claims import Claim, NoulClaim, ScoreClaim
from dsh_judgment._answers.results import Usage
from dsh_judgment._config.prices import cost_usd
from dsh_judgment._config.schema import ProtocolName, Settings
from dsh_judgment._errors import bad_reply, quoted
from dsh_judgment._strict_json import ANY_SHAPE, Shape, colons_in
from dsh_support.http import Reply
from dsh_support.vendors.usage import read_spent

from .protocols.openai_decisions import WireAnswer


class _Envelope(TypedDict, total=False):
    """What vendors and gateways put around the answers. Another field only costs time."""

    model: Any
    usage: Any
    id: Any
    request_id: Any
    latency_ms: Any
    provider: Any
    provider_metadata: Any


class _SystemOne(_Envelope):
    answers: dict[str, Claim]


class _Decisions(_Envelope):
    answers: list[WireAnswer]


def _system_one_colons(document: dict[str, Any]) -> int:
    """One for each key of an answer, which saves encoding thousands of numbers again."""
    colons = colons_in(document | {"answers": None})
    for claim in document["answers"].values():
        colons += 3 if claim.confidence is None else 4
        if type(claim) is not NoulClaim:
            colons += 1 + len(claim.probabilities)
            if type(claim) is ScoreClaim and claim.legend:
                colons += 1 + bytes(claim.legend).count(b":")
    return colons


_SYSTEM_ONE = Shape(msgspec.json.Decoder(_SystemOne), _system_one_colons)
_USUAL_SHAPES: dict[ProtocolName, Shape] = {
    "system-one": _SYSTEM_ONE,
    "local": _SYSTEM_ONE,
    "openai-decisions": Shape(msgspec.json.Decoder(_Decisions)),
    "host-model": ANY_SHAPE,
}


def read_document(reply: Reply, protocol: ProtocolName) -> dict[str, Any]:
    try:
        document = _strict_json.decode(reply.body, _USUAL_SHAPES[protocol])
    except (ValueError, RecursionError):
        # The cause is dropped because it holds the body, which may echo the request.
        media_type = quoted(reply.headers.get("content-type", "no content type"))
        detail = (
            f"the server answered {reply.status}, but its {len(reply.body)} bytes ({media_type}) "
            "are not JSON, or are cut off; check that baseUrl is the whole endpoint"
        )
        raise bad_reply("answer-shape", None, detail) from None
    if type(document) is not dict:
        raise bad_reply("answer-shape", None, "the reply is not a JSON object with distinct keys")
    return document


def read_request_id(reply: Reply, document: dict[str, Any]) -> object:
    return (
        reply.headers.get("x-typesafe-request-id")
        or reply.headers.get("x-request-id")
        or document.get("request_id")
        or document.get("id")
    )


def read_usage(document: dict[str, Any], settings: Settings, latency_ms: float) -> Usage:
    spent = read_spent(document)
    cost = cost_usd(spent, settings, document.get("model"))
    return Usage(spent.input_tokens, spent.output_tokens, latency_ms, cost)
