"""Reading what surrounds a reply's answers: its JSON and its request id."""

from typing import Any, TypedDict

import msgspec

from dsh_judgment._answers.claims import Claim, count_keys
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
    return colons_in(document | {"answers": None}) + count_keys(answers.values())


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
