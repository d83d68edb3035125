"""The senders behind `transport = "fast"`, on libcurl. They are opt-in: respx cannot see them."""

import asyncio
import sys
from collections import defaultdict
from math import ceil
from typing import Self
from urllib.parse import urlsplit

import pycurl

from dsh_support.forks import reset_after_fork
from dsh_support.http import KEEPALIVE_S, AsyncSender, Body, Fault, Post, Reply, TransportError
from dsh_support.http.environment import authorities, proxy_for

_FAULTS: dict[int, Fault] = {
    pycurl.E_COULDNT_CONNECT: "unreachable",
    pycurl.E_COULDNT_RESOLVE_HOST: "unreachable",
    pycurl.E_COULDNT_RESOLVE_PROXY: "unreachable",
    pycurl.E_SSL_CONNECT_ERROR: "unreachable",
    pycurl.E_PEER_FAILED_VERIFICATION: "untrusted",
    pycurl.E_SSL_CACERT_BADFILE: "untrusted",
}
_MAX_IDLE_CONNECTIONS = 4096


class _Handles:
    """A stack of idle handles for each URL."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: defaultdict[str, list[_Transfer]] = defaultdict(list)

    def _take(self, post: Post, blocking: bool) -> "_Transfer":
        try:
            transfer = self._idle[post.url].pop()
        except IndexError:
            transfer = _Transfer(post.url, blocking)
        return transfer.load(post)

    def _finish(self, transfer: "_Transfer", post: Post) -> Reply:
        reply = transfer.reply()
        self._idle[post.url].append(transfer)
        return reply

    def close(self) -> None:
        idle = self._idle
        self.reset()
        for stack in list(idle.values()):
            for transfer in stack:
                transfer.curl.close()


class CurlSender(_Handles):
    def send(self, post: Post) -> Reply:
        transfer = self._take(post, blocking=True)
        try:
            transfer.curl.perform()
        except pycurl.error as error:
            raise transfer.failure(error, post) from error
        return self._finish(transfer, post)


class AsyncCurlSender(_Handles):
    def reset(self) -> None:
        super().reset()
        self._multis: dict[asyncio.AbstractEventLoop, pycurl.AsyncCurlMulti] = {}
        self._substitute: AsyncSender | None = None

    async def send(self, post: Post) -> Reply:
        loop = asyncio.get_running_loop()
        # libcurl needs the loop to watch its sockets, which Windows's default loop cannot do.
        if sys.platform == "win32" and isinstance(loop, asyncio.ProactorEventLoop):
            from dsh_support.http.pooled import AsyncPooledSender

            self._substitute = self._substitute or AsyncPooledSender()
            return await self._substitute.send(post)
        multi = self._multis.get(loop) or self._open()
        transfer = self._take(post, blocking=False)
        try:
            await multi.add_handle(transfer.curl)
        except pycurl.error as error:
            raise transfer.failure(error, post) from error
        return self._finish(transfer, post)

    def _open(self) -> pycurl.AsyncCurlMulti:
        """The connections of the running loop."""
        self._multis = {loop: m for loop, m in self._multis.copy().items() if not loop.is_closed()}
        multi = self._multis[asyncio.get_running_loop()] = pycurl.AsyncCurlMulti()
        multi.setopt(pycurl.M_MAXCONNECTS, _MAX_IDLE_CONNECTIONS)
        return multi

    async def aclose(self) -> None:
        if self._substitute is not None:
            await self._substitute.aclose()
        multi = self._multis.get(asyncio.get_running_loop())
        self.close()
        # Closing it while busy would cancel paid calls, so it is left to the garbage collector.
        if multi is not None and not multi.futures():
            await multi.aclose()


class _Transfer:
    """A libcurl handle, set up for one URL."""

    def __init__(self, url: str, blocking: bool) -> None:
        self._received = received = _Received()
        self._headers: dict[str, str] = {}
        self.curl = pycurl.Curl()
        options = {
            pycurl.URL: url.encode(),
            **_proxy_options(url),
            pycurl.NOPROXY: "",
            **_certificate_options(),
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.MAXAGE_CONN: int(KEEPALIVE_S),
            pycurl.NOSIGNAL: 1,
            pycurl.BUFFERSIZE: 2**17,
            pycurl.UPLOAD_BUFFERSIZE: 2**18,
            pycurl.HEADERFUNCTION: received.header_lines.append,
            pycurl.WRITEFUNCTION: received.add,
            pycurl.PREREQFUNCTION: received.permit_one_request,
        }
        if blocking:
            # Python handles Ctrl-C only while it runs, so give it a turn during the wait.
            options |= {pycurl.NOPROGRESS: 0, pycurl.XFERINFOFUNCTION: lambda *_: None}
        for option, value in options.items():
            self.curl.setopt(option, value)

    def load(self, post: Post) -> Self:
        if (headers := post.headers()) != self._headers:
            self.curl.setopt(pycurl.HTTPHEADER, ["expect:", *map(": ".join, headers.items())])
            self._headers = headers
        self.curl.setopt(pycurl.POSTFIELDS, post.body)
        self.curl.setopt(pycurl.TIMEOUT_MS, ceil(post.timeout_s * 1000))
        return self

    def reply(self) -> Reply:
        received, headers = self._received, {}
        for line in received.header_lines[1:-1]:
            name, _, value = line.decode("latin-1").partition(":")
            headers[name.lower()] = value.strip()
        body, received.body = received.body, None
        return (body or Body()).reply(self.curl.getinfo(pycurl.RESPONSE_CODE), headers)

    def failure(self, error: pycurl.error, post: Post) -> TransportError:
        tunnel_status = self.curl.getinfo(pycurl.HTTP_CONNECTCODE)
        self.curl.close()
        code, detail = int(error.args[0]), str(error.args[-1])
        if tunnel_status == 407:
            return TransportError("bad-proxy", detail)
        was_sent = self._received.body is not None
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return post.timed_out(was_sent=was_sent)
        failure = self._received.abort or TransportError(_FAULTS.get(code, "broken"), detail)
        failure.was_sent = was_sent
        return failure


def _certificate_options() -> dict[int, object]:
    if (trusted := authorities()) is None:
        # Company proxies seldom publish the revocation lists that Windows would otherwise demand.
        native = pycurl.SSLOPT_NATIVE_CA | pycurl.SSLOPT_REVOKE_BEST_EFFORT
        return {pycurl.SSL_OPTIONS: native, pycurl.PROXY_SSL_OPTIONS: native}
    file, folder = trusted
    options: dict[int, object] = {pycurl.CAINFO: file, pycurl.PROXY_CAINFO: file}
    if sys.platform != "win32":
        options |= {pycurl.CAPATH: folder, pycurl.PROXY_CAPATH: folder}
    elif folder:
        raise TransportError("untrusted", "libcurl cannot read SSL_CERT_DIR on Windows")
    return options


def _proxy_options(url: str) -> dict[int, object]:
    if (proxy := proxy_for(url)) is None:
        return {pycurl.PROXY: ""}
    # libcurl's errors quote the proxy's URL, so the password is given apart from it.
    parts = urlsplit(proxy)
    login, _, address = parts.netloc.rpartition("@")
    return {
        pycurl.PROXY: f"{parts.scheme}://{address}".encode(),
        pycurl.PROXYUSERPWD: login.encode() or None,
    }


class _Received:
    """libcurl's callbacks. They stand apart from the handle so that the two form no cycle."""

    def __init__(self) -> None:
        self.header_lines: list[bytes] = []
        self.body: Body | None = None
        self.abort: TransportError | None = None

    def permit_one_request(self, *_: object) -> int:
        # libcurl sends again when a reused connection dies, though the first may be billed.
        if self.body is not None:
            self.abort = TransportError("broken", "the server hung up without a reply")
            return pycurl.PREREQFUNC_ABORT
        self.body = Body()
        self.header_lines.clear()  # of the last reply, or of a proxy's tunnel
        return pycurl.PREREQFUNC_OK

    def add(self, chunk: bytes) -> int | None:
        assert self.body is not None
        try:
            self.body.add(chunk)
        except TransportError as error:
            self.abort = error
            return 0
        return None
