"""The fast sync sender, on libcurl."""

from collections import defaultdict
from math import ceil

import pycurl

from dsh_support.forks import reset_after_fork
from dsh_support.http import Body, Fault, Post, Reply, TransportError
from dsh_support.http.environment import authorities, proxy_for

_FAULTS: dict[int, Fault] = {
    pycurl.E_COULDNT_CONNECT: "unreachable",
    pycurl.E_COULDNT_RESOLVE_HOST: "unreachable",
    pycurl.E_COULDNT_RESOLVE_PROXY: "unreachable",
    pycurl.E_SSL_CONNECT_ERROR: "unreachable",
    pycurl.E_PEER_FAILED_VERIFICATION: "untrusted",
    pycurl.E_SSL_CACERT_BADFILE: "untrusted",
}


class CurlSender:
    """Keeps a stack of handles for each URL, each with its one connection."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: defaultdict[str, list[_Handle]] = defaultdict(list)

    def send(self, post: Post) -> Reply:
        idle = self._idle[post.url]
        try:
            handle = idle.pop()
        except IndexError:
            handle = _Handle(post.url)
        try:
            reply = handle.send(post)
        except BaseException:
            handle.curl.close()
            raise
        idle.append(handle)
        return reply

    def close(self) -> None:
        idle = self._idle
        self.reset()
        for stack in idle.values():
            for handle in stack:
                handle.curl.close()


class _Handle:
    def __init__(self, url: str) -> None:
        self._header_lines: list[bytes] = []
        self._request_headers: dict[str, str] = {}
        self.curl = pycurl.Curl()
        file, folder = authorities()
        options = {
            pycurl.URL: url.encode(),
            pycurl.PROXY: proxy_for(url) or "",
            pycurl.NOPROXY: "",
            pycurl.CAINFO: file,
            pycurl.CAPATH: folder,
            pycurl.PROXY_CAINFO: file,
            pycurl.PROXY_CAPATH: folder,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.NOSIGNAL: 1,
            pycurl.BUFFERSIZE: 2**17,
            pycurl.HEADERFUNCTION: self._header_lines.append,
            pycurl.WRITEFUNCTION: self._receive,
            pycurl.PREREQFUNCTION: self._permit_one_request,
            # Python handles Ctrl-C only while it runs, so give it a turn during the wait.
            pycurl.NOPROGRESS: 0,
            pycurl.XFERINFOFUNCTION: lambda *_: None,
        }
        for option, value in options.items():
            self.curl.setopt(option, value)

    def send(self, post: Post) -> Reply:
        curl = self.curl
        if (headers := post.headers()) != self._request_headers:
            curl.setopt(pycurl.HTTPHEADER, ["expect:", *map(": ".join, headers.items())])
            self._request_headers = headers
        curl.setopt(pycurl.POSTFIELDS, post.body)
        curl.setopt(pycurl.TIMEOUT_MS, ceil(post.timeout_s * 1000))
        self._body = body = Body()
        self._sent = False
        self._abort: TransportError | None = None
        try:
            curl.perform()
        except pycurl.error as error:
            code, detail = error.args
            if code == pycurl.E_OPERATION_TIMEDOUT:
                raise post.timed_out() from error
            raise self._abort or TransportError(_FAULTS.get(code, "broken"), detail) from error
        fields = (line.decode("latin-1").partition(":") for line in self._header_lines)
        received = {name.lower(): value.strip() for name, colon, value in fields if colon}
        return body.reply(curl.getinfo(pycurl.RESPONSE_CODE), received)

    def _receive(self, chunk: bytes) -> int | None:
        try:
            self._body.add(chunk)
        except TransportError as error:
            self._abort = error
            return 0
        return None

    def _permit_one_request(self, *_: object) -> int:
        # libcurl sends again when a reused connection dies, though the first may be billed.
        if self._sent:
            self._abort = TransportError("broken", "the server hung up without a reply")
            return pycurl.PREREQFUNC_ABORT
        self._sent = True
        self._header_lines.clear()  # of the last reply, or of a proxy's tunnel
        return pycurl.PREREQFUNC_OK
