"""The one place where httpx's and httpcore's exceptions become ours."""

import ssl

import httpcore
import httpx

from . import Fault, Post, TransportError

# respx raises httpx's exceptions from inside httpcore, so every sender catches both kinds.
FAILURES = (
    httpx.HTTPError,
    httpx.InvalidURL,
    httpcore.TimeoutException,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    OSError,
)
_TIMEOUTS = (httpx.TimeoutException, httpcore.TimeoutException, TimeoutError)
_EARLY_TIMEOUTS = (httpx.ConnectTimeout, httpx.PoolTimeout, httpcore.ConnectTimeout)
_UNREACHABLE = (httpx.ConnectError, httpx.ProxyError, httpcore.ConnectError, httpcore.ProxyError)


def translate(error: Exception, post: Post, *, connecting: bool = False) -> TransportError:
    if isinstance(error, _TIMEOUTS):
        return post.timed_out(was_sent=not (connecting or isinstance(error, _EARLY_TIMEOUTS)))
    detail = str(error) or type(error).__name__
    if post.key is not None:
        detail = post.key.redact(detail)
    fault: Fault = "unreachable" if connecting or isinstance(error, _UNREACHABLE) else "broken"
    if _caused_by_certificate(error):
        fault = "untrusted"
    elif isinstance(error, httpx.ProxyError | httpcore.ProxyError) and detail.startswith("407"):
        fault = "bad-proxy"
    return TransportError(fault, detail)


def _caused_by_certificate(error: BaseException | None) -> bool:
    # Causes can form a ring, as they do when respx raises a mock's error from its own wrapper.
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain)
