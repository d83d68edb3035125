"""The backend for servers: a sender carries the request, and a protocol reads the reply."""

from typing import Any

from dsh_judgment_contract import JudgmentError
from dsh_support.http import AsyncSender, Reply, Sender
from dsh_support.vendors.usage import Spent, read_spent, with_header_cost

from .protocols import protocol_of
from .replies import read_document, read_request_id
from .seam import Claimed, Request
from .server_errors import server_failure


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
        return Claimed(None, None, Spent(), read_request_id(reply, {}), error, billed)
    try:
        document = read_document(reply, request.settings.protocol)
    except JudgmentError as unreadable:
        return Claimed(None, None, Spent(), read_request_id(reply, {}), unreadable)
    claimed = claimed_in(request, document, read_request_id(reply, document))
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
