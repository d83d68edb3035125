"""The backend for servers: a sender carries the request, and a protocol reads the reply."""

from typing import Any, TypedDict

import msgspec

from dsh_judgment._answers.claims import Claim, count_keys
from dsh_judgment._config.schema import ProtocolName
from dsh_judgment._errors import bad_reply, quoted
from dsh_judgment._strict_json import colons_in, decode
from dsh_judgment_contract import JudgmentError
from dsh_support.http import AsyncSender, Reply, Sender
from dsh_support.vendors.usage import Spent, read_spent, with_header_cost

from .protocols import protocol_of
from .protocols.openai_decisions import WireAnswer
from .seam import Claimed, Request
from .server_errors import server_failure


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


class HttpBackend:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender

    def answer(self, request: Request) -> Claimed:
        return read_reply(request, self._sender.send(request.post()))

    def close(self) -> None:
        self._sender.close()


class AsyncHttpBackend:
    def __init__(self, sender: AsyncSender) -> None:
        self._sender = sender

    async def answer(self, request: Request) -> Claimed:
        return read_reply(request, await self._sender.send(request.post()))

    async def aclose(self) -> None:
        await self._sender.aclose()


def read_reply(request: Request, reply: Reply) -> Claimed:
    if not 200 <= reply.status < 300:
        error, billed = server_failure(request, reply), _may_have_begun(reply.status)
        return Claimed(None, None, Spent(), _read_request_id(reply, {}), error, billed)
    try:
        document = _read_document(reply, request.settings.protocol)
    except JudgmentError as unreadable:
        return Claimed(None, None, Spent(), _read_request_id(reply, {}), unreadable)
    claimed = claimed_in(request, document, _read_request_id(reply, document))
    claimed.spent = with_header_cost(claimed.spent, reply.headers)
    if reports_failure(document):
        claimed.error = server_failure(request, reply)
    return claimed


def claimed_in(request: Request, document: dict[str, Any], request_id: object) -> Claimed:
    claimed = Claimed(None, document.get("model"), read_spent(document), request_id)
    try:
        claimed.answers = protocol_of(request.settings).claims(request, document)
    except Exception as error:
        claimed.error = error
    return claimed


def reports_failure(document: dict[str, Any]) -> bool:
    """Some gateways have sent their 200 before they learn of the failure."""
    return bool(document.get("error")) and not document.get("answers")


def _may_have_begun(status: int) -> bool:
    """Whether a server may have read the state before it failed, and not just turned it away."""
    return status == 408 or (status >= 500 and status not in (501, 503, 529))


def _read_document(reply: Reply, protocol: ProtocolName) -> dict[str, Any]:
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


def _read_request_id(reply: Reply, document: dict[str, Any]) -> object:
    return (
        reply.headers.get("x-typesafe-request-id")
        or reply.headers.get("x-request-id")
        or document.get("request_id")
        or document.get("id")
    )
