"""Reading what surrounds a reply's answers: its JSON and its request id."""

from typing import Any, TypedDict, assert_never

import msgspec

from dsh_judgment._answers.claims import ChoiceClaim, Claim, NoulClaim, ScoreClaim
from dsh_judgment._config.schema import ProtocolName
from dsh_judgment._errors import bad_reply, quoted
from dsh_judgment._strict_json import colons_in, decode
from dsh_support.http import Reply

from .protocols.openai_decisions import WireAnswer


class _Envelope(TypedDict, total=False):
    """What vendors and gateways put around the answers. A reply with more is decoded slowly."""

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


def _fewest_colons(document: dict[str, Any]) -> int:
    """One for each key of an answer, which saves encoding thousands of numbers to count them."""
    answers: dict[str, Claim] = document["answers"]
    colons = colons_in(document | {"answers": None})
    for claim in answers.values():
        # Its name, `type` and the key that the type names; then `confidence`.
        colons += 3 if claim.confidence is None else 4
        if type(claim) is ChoiceClaim:
            colons += 1 + len(claim.probabilities)
        elif type(claim) is ScoreClaim:
            colons += 1 + len(claim.probabilities)
            colons += 1 + bytes(claim.legend).count(b":") if claim.legend else 0
        elif type(claim) is not NoulClaim:
            assert_never(claim)
    return colons


_SYSTEM_ONE, _DECISIONS = msgspec.json.Decoder(_SystemOne), msgspec.json.Decoder(_Decisions)


def read_document(reply: Reply, protocol: ProtocolName) -> dict[str, Any]:
    try:
        if protocol == "host-model":
            document = decode(reply.body)
        elif protocol == "openai-decisions":
            document = decode(reply.body, _DECISIONS)
        else:
            document = decode(reply.body, _SYSTEM_ONE, _fewest_colons)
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
