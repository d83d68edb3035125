"""Turning a server's error, or the lack of any reply, into the right `JudgmentError`."""

from dsh_judgment._errors import excerpt, failure, quoted
from dsh_judgment_contract import ErrorCode, JudgmentError
from dsh_support.http import Fault, Reply, TransportError
from dsh_support.vendors.errors import Cause, ServerError, read_error

from .echoes import without_echoes
from .seam import Request

_REMEDIES: dict[Cause | None, str] = {
    "safety": "its safety filter refused this request",
    "unauthorized": "check the key that credentialRef names",
    "payment-required": "add credit to the account",
    "not-configured": "check the connection's baseUrl and model",
    "too-large": "send a smaller state or fewer questions",
}
_BY_FAULT: dict[Fault, tuple[ErrorCode, str]] = {
    "timeout": ("timeout", "timed out: {}; raise timeoutMs if the server is just slow"),
    "unreachable": (
        "unavailable",
        "cannot be reached: {}; check baseUrl and that the server is up",
    ),
    "bad-proxy": (
        "not-configured",
        "cannot be reached by the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY: {}",
    ),
    "untrusted": ("not-configured", "is not trusted: {}; name its authority in SSL_CERT_FILE"),
    "broken": ("unavailable", "was cut off before a whole reply arrived: {}"),
    "oversized": ("invalid-response", "sent too much: {}"),
    "garbled": ("invalid-response", "sent an unreadable reply: {}"),
}
_LONGEST_SAID = 600


def transport_failure(request: Request, error: TransportError) -> JudgmentError:
    code, template = _BY_FAULT[error.fault]
    if error.fault == "broken":  # An HTTP parser quotes the bytes that it could not read.
        detail = quoted(without_echoes(error.detail, request), 300)
    else:
        detail = excerpt(error.detail, 300)
    return failure(code, "dispatch", f"{request.settings} {template.format(detail)}")


def server_failure(request: Request, reply: Reply) -> JudgmentError:
    found = read_error(reply.body, reply.status, reply.headers)
    error = reported_failure(request, found, found.status or reply.status)
    error.retry_after_ms = reply.retry_after_ms()
    return error


def reported_failure(request: Request, found: ServerError, status: int | None) -> JudgmentError:
    cause, passes = found.cause, found.passes
    remedy = _REMEDIES.get(cause)
    # OpenRouter fails a whole call with a 502 when one question is refused, and does so every time.
    if status == 502 and "refused to answer" in found.said.lower():
        cause, passes, remedy = "invalid-request", False, "ask again without that question"
    elif status and 300 <= status < 400:
        remedy = "redirects are not followed, so set baseUrl to the final address"
    elif request.settings.preset == "served" and status != 401:
        remedy = None  # The fault is behind that server, whose message has the remedy.
    code: ErrorCode = "invalid-request" if cause == "safety" else cause or "invalid-response"
    said = (
        quoted(without_echoes(found.said, request), _LONGEST_SAID) if found.said else "no message"
    )
    message = f"{request.settings} answered {status or 'with an error'}: {said}"
    return failure(code, "dispatch", message + (f" ({remedy})" if remedy else ""), retryable=passes)
