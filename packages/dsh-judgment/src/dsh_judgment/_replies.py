"""Reading what surrounds a reply's answers: its JSON, its usage and its request id."""

from math import inf
from typing import Any, TypedDict

import msgspec

from dsh_support.http import Reply

from . import _strict_json
from ._claims import Claim, NoulClaim, ScoreClaim
from ._config.schema import ProtocolName, Settings
from ._errors import bad_reply, excerpt
from ._protocols.openai_decisions import WireAnswer
from ._results import Usage
from ._strict_json import ANY_SHAPE, Shape, colons_in

_MAX_COUNT = 2**53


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
        media_type = excerpt(reply.headers.get("content-type", "no content type"))
        detail = (
            f"the server answered {reply.status}, but its {len(reply.body)} bytes ({media_type}) "
            "are not JSON, or are cut off; check that baseUrl is the whole endpoint"
        )
        raise bad_reply("answer-shape", None, detail) from None
    if type(document) is not dict:
        raise bad_reply("answer-shape", None, "the reply is not a JSON object with distinct keys")
    return document


def read_request_id(reply: Reply, document: dict[str, Any]) -> str | None:
    found = (
        reply.headers.get("x-typesafe-request-id")
        or reply.headers.get("x-request-id")
        or document.get("request_id")
        or document.get("id")
    )
    return found if type(found) is str and len(found) <= 256 and found.isprintable() else None


def read_usage(
    document: dict[str, Any], token_fields: tuple[str, str], settings: Settings, latency_ms: float
) -> Usage:
    """The cost is the server's figure, else the connection's price, else None."""
    usage = document.get("usage")
    if type(usage) is not dict:
        usage = {}
    tokens_in, tokens_out = _count(usage.get(token_fields[0])), _count(usage.get(token_fields[1]))
    cost = _amount(usage["cost"]) if "cost" in usage else None
    if cost is None and "provider_metadata" in document:
        match document["provider_metadata"]:
            case {"gateway": {"cost": vercel_cost}}:
                cost = _amount(vercel_cost)
    if cost is None and tokens_in is not None:
        price = settings.price_of(document.get("model"))
        if price and (tokens_out is not None or not price.output_per_million_usd):
            micro_usd = tokens_in * price.input_per_million_usd
            cost = (micro_usd + (tokens_out or 0) * price.output_per_million_usd) / 1e6
    return Usage(tokens_in, tokens_out, latency_ms, cost)


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < _MAX_COUNT else None


def _amount(value: Any) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < inf and type(value) is not bool else None
