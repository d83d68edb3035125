"""One suite for every way of sending, against real sockets."""

import asyncio
import gzip
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from dsh_judgment import AsyncClient, Client, JudgmentError, noul
from tests.judgment.samples import KEY, QUESTIONS, TICKET, answer_well, reply, settings

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
ECHO = {"n": noul("Which?")}

own_transports = pytest.mark.parametrize("transport", ["default", "fast"])


@pytest.fixture(params=["default", "fast", "injected"])
def judge_at(request, connect, mode, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)

    def open_at(url, **fields):
        if request.param != "injected":
            return connect(settings(url, credentialRef="MY_KEY", transport=request.param, **fields))
        http = (httpx.Client if mode == "sync" else httpx.AsyncClient)(follow_redirects=True)
        return connect(settings(url, credentialRef="MY_KEY", **fields), http_client=http)

    return open_at


def failure_of(judge, state=TICKET, **options):
    with pytest.raises(JudgmentError) as caught:
        judge.ask(state, QUESTIONS, **options)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    return caught.value


def echo(exchange):
    """Answers with the number that the state holds."""
    exchange.reply(reply(answers={"n": {"type": "noul", "noul": float(exchange.json["state"])}}))


def test_calls_share_a_connection_and_carry_the_current_key(serve, judge_at, monkeypatch):
    ports = set()
    server = serve(lambda exchange: (ports.add(exchange.client_address), answer_well(exchange)))
    judge = judge_at(server.url + "/v1/systemone?v=2")
    assert judge.ask(TICKET, QUESTIONS).request_id == "req_1"
    monkeypatch.setenv("MY_KEY", " rotated\n")
    judge.ask("é" * 2**20, QUESTIONS)
    (path, first, _), (_, second, body) = server.requests
    assert (path, first["content-type"]) == ("/v1/systemone?v=2", "application/json")
    assert [first["authorization"], second["authorization"]] == [f"Bearer {KEY}", "Bearer rotated"]
    assert json.loads(body)["state"] == "é" * 2**20
    assert len(ports) == 1


def silence(exchange):
    exchange.pause(30)


def drip(opening):
    def handler(exchange):
        exchange.raw(opening)
        while exchange.pause(0.05):
            exchange.raw(b"a")

    return handler


@pytest.mark.parametrize(
    "handler",
    [silence, drip(HEAD + b"x-slow: "), drip(HEAD + b"\r\n")],
    ids=["silence", "head", "body"],
)
def test_the_deadline_covers_the_whole_call(serve, judge_at, handler):
    judge = judge_at(serve(handler).url)
    started = time.monotonic()
    error = failure_of(judge, timeout_ms=200)
    assert (error.code, error.retryable) == ("timeout", True)
    assert 0.19 < time.monotonic() - started < 5


def test_the_deadline_covers_a_server_that_never_reads(judge_at):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        judge = judge_at(f"http://127.0.0.1:{deaf.getsockname()[1]}", timeoutMs=200)
        assert failure_of(judge, "x" * 2**24).code == "timeout"


def test_the_deadline_covers_looking_the_host_up(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: time.sleep(10) or [])
    started = time.monotonic()
    assert failure_of(Client(settings(timeoutMs=100))).code == "timeout"
    assert time.monotonic() - started < 5


def flood(exchange):
    exchange.raw(HEAD + b"\r\n")
    for _ in range(200):
        exchange.raw(b" " * 2**20)


def compressed(data):
    return lambda exchange: exchange.reply(data, headers={"content-encoding": "gzip"})


@pytest.mark.parametrize(
    ("handler", "code", "cause"),
    [
        (flood, "invalid-response", "32 MiB"),
        (compressed(gzip.compress(b" " * (2**25 + 1), 1)), "invalid-response", "32 MiB"),
        (compressed(b"not gzip"), "invalid-response", "gzip"),
        (compressed(gzip.compress(b"{}")[:-4]), "unavailable", "cut off"),
        (lambda e: e.raw(HEAD + b"content-length: 99\r\n\r\n{"), "unavailable", "cut off"),
        (
            lambda e: e.raw(HEAD + b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n"),
            "unavailable",
            "cut off",
        ),
        (lambda e: e.raw(b"SSH-2.0\r\n\r\n"), "unavailable", "cut off"),
        (lambda e: e.reply(b"", 307, {"location": "/moved"}), "not-configured", "redirect"),
    ],
)
def test_a_bad_body_is_named(serve, judge_at, handler, code, cause):
    server = serve(handler)
    error = failure_of(judge_at(server.url))
    assert (error.code, len(server.requests)) == (code, 1)
    assert cause in str(error)


def test_a_compressed_reply_is_read(serve, judge_at):
    server = serve(compressed(gzip.compress(json.dumps(reply()).encode())))
    assert judge_at(server.url).ask(TICKET, QUESTIONS).answers["urgent"].probability == 0.25


def test_a_request_lost_on_a_reused_connection_is_not_sent_again(serve, judge_at):
    server = serve(lambda e: e.raw(b"") if len(server.requests) == 2 else answer_well(e))
    judge = judge_at(server.url)
    judge.ask(TICKET, QUESTIONS)
    assert (failure_of(judge).code, len(server.requests)) == ("unavailable", 2)
    assert judge.ask(TICKET, QUESTIONS).source == "live"


def test_a_connection_that_the_server_closed_while_idle_is_replaced(serve, judge_at):
    closed = threading.Semaphore(0)

    def answer_and_close(exchange):
        answer_well(exchange)
        exchange.connection.shutdown(socket.SHUT_RDWR)
        closed.release()

    judge = judge_at(serve(answer_and_close).url)
    for _ in range(3):
        assert judge.ask(TICKET, QUESTIONS).source == "live"
        closed.acquire()


def test_a_mock_that_raises_a_connection_error(respx_mock, connect):
    def refuse(request):
        raise httpx.ConnectError("refused")

    respx_mock.post().mock(side_effect=refuse)
    with pytest.raises(JudgmentError) as caught:
        connect(settings()).ask(TICKET, QUESTIONS)
    assert caught.value.code == "unavailable"


def test_a_closed_port(judge_at):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = failure_of(judge_at(f"http://127.0.0.1:{unused.getsockname()[1]}/?key=hush"))
    assert (error.code, error.retryable) == ("unavailable", True)
    assert "cannot be reached" in str(error)
    assert "hush" not in str(error)


@pytest.fixture
def tls(tmp_path):
    """Makes a server's context for a host name. `tls.authority` is the file that vouches for it."""
    authority = trustme.CA()

    def context_for(host):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(host).configure_cert(context)
        return context

    context_for.authority = str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(context_for.authority)
    return context_for


def test_certificates_are_checked_against_the_named_authority(serve, judge_at, tls, monkeypatch):
    right, misnamed = (serve(answer_well, tls=tls(host)) for host in ("127.0.0.1", "other.test"))
    error = failure_of(judge_at(right.url))
    assert (error.code, error.retryable) == ("not-configured", False)
    monkeypatch.setenv("SSL_CERT_FILE", tls.authority)
    assert failure_of(judge_at(misnamed.url)).code == "not-configured"
    assert not right.requests + misnamed.requests
    judge = judge_at(right.url)
    assert [judge.ask(TICKET, QUESTIONS).request_id for _ in range(2)] == ["req_1"] * 2


def test_proxy_variables(serve, judge_at, monkeypatch):
    proxy, direct = serve(answer_well), serve(answer_well)
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//user:pass@"))
    judge_at(direct.url + "/ask").ask(TICKET, QUESTIONS)
    ((path, headers, _),) = proxy.requests
    assert (path, headers["proxy-authorization"]) == (direct.url + "/ask", "Basic dXNlcjpwYXNz")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    judge_at(direct.url).ask(TICKET, QUESTIONS)
    assert len(proxy.requests) == len(direct.requests) == 1


@own_transports
@pytest.mark.parametrize(
    "proxy", ["http://{}@127.0.0.1:port", "ftp://{}@127.0.0.1:1", "http://{}@[::1"]
)
def test_a_mistyped_proxy_is_named_without_its_password(
    serve, connect, transport, proxy, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", proxy.format(f"user:{KEY}"))
    error = failure_of(connect(settings(serve(answer_well).url, transport=transport)))
    assert (error.code, error.retryable) == ("not-configured", False)
    assert "HTTP_PROXY" in str(error)


@own_transports
@pytest.mark.parametrize(("login", "sent"), [("", None), ("a%40b:c%3A@", "Basic YUBiOmM6")])
def test_a_proxys_login_is_optional_and_decoded(
    serve, connect, transport, login, sent, monkeypatch
):
    proxy = serve(answer_well)
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", f"//{login}"))
    connect(settings(serve(answer_well).url, transport=transport)).ask(TICKET, QUESTIONS)
    assert proxy.requests[0][1]["proxy-authorization"] == sent


def test_a_proxy_that_wants_a_login_is_not_worth_a_retry(serve, judge_at, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", serve(lambda exchange: exchange.reply(b"", 407)).url)
    error = failure_of(judge_at(serve(answer_well).url.replace("http:", "https:")))
    assert (error.code, error.retryable) == ("not-configured", False)
    assert "407" in str(error)


def test_https_is_tunnelled_through_the_proxy(serve, judge_at, tls, monkeypatch):
    server = serve(answer_well, tls=tls("127.0.0.1"))

    def tunnel(exchange):
        exchange.raw(b"HTTP/1.1 200 OK\r\nx-request-id: of-the-proxy\r\n\r\n")
        with socket.create_connection(server.server_address) as upstream:
            other = {upstream: exchange.connection, exchange.connection: upstream}
            while (ready := select.select(other, [], [], 5)[0]) and (data := ready[0].recv(2**16)):
                other[ready[0]].sendall(data)

    proxy = serve(tunnel)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("SSL_CERT_FILE", tls.authority)
    assert judge_at(server.url).ask(TICKET, QUESTIONS).request_id == "req_1"
    assert [headers["authorization"] for _, headers, _ in proxy.requests] == [None]


def test_an_injected_client_of_the_other_kind_sends_nothing(serve, connect, mode, ledger_rows):
    server = serve(answer_well)
    http = httpx.AsyncClient() if mode == "sync" else httpx.Client()
    error = failure_of(connect(settings(server.url), http_client=http))
    assert error.code == "not-configured"
    assert f"httpx.{type(http).__name__}" in str(error)
    assert not server.requests + ledger_rows()


def test_an_injected_mock_transport_is_used(connect, mode):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=reply()))
    http = (httpx.Client if mode == "sync" else httpx.AsyncClient)(transport=transport)
    assert connect(settings(), http_client=http).ask(TICKET, QUESTIONS).source == "live"


@own_transports
def test_threads_get_their_own_answers(serve, transport, ledger_rows):
    numbers = [n / 200 for n in range(200)]
    with (
        Client(settings(serve(echo).url, transport=transport)) as judge,
        ThreadPoolExecutor(16) as pool,
    ):
        results = pool.map(lambda n: judge.ask(str(n), ECHO), numbers)
        assert [result.answers["n"].probability for result in results] == numbers
    assert len(ledger_rows()) == 400


@own_transports
def test_tasks_get_their_own_answers_in_one_loop_after_another(serve, transport):
    judge = AsyncClient(settings(serve(echo).url, transport=transport))
    numbers = [n / 100 for n in range(100)]

    async def ask_all():
        results = await asyncio.gather(*(judge.ask(str(n), ECHO) for n in numbers))
        return [result.answers["n"].probability for result in results]

    assert asyncio.run(ask_all()) == asyncio.run(ask_all()) == numbers
    asyncio.run(judge.aclose())


@own_transports
@pytest.mark.anyio
async def test_cancelling_hangs_up_and_is_recorded(serve, transport, ledger_rows):
    arrived, hung_up = threading.Event(), threading.Event()
    server = serve(lambda e: (arrived.set(), e.connection.recv(1), hung_up.set()))
    async with AsyncClient(settings(server.url, transport=transport)) as judge:
        call = asyncio.create_task(judge.ask(TICKET, QUESTIONS))
        await asyncio.to_thread(arrived.wait, 10)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert await asyncio.to_thread(hung_up.wait, 10)
    assert ledger_rows()[-1]["outcome"] == "cancelled"


@own_transports
@pytest.mark.anyio
async def test_closing_lets_a_call_in_flight_finish(serve, transport):
    arrived, closed = threading.Event(), threading.Event()
    server = serve(lambda exchange: (arrived.set(), closed.wait(10), answer_well(exchange)))
    async with AsyncClient(settings(server.url, transport=transport)) as judge:
        call = asyncio.create_task(judge.ask(TICKET, QUESTIONS))
        await asyncio.to_thread(arrived.wait, 10)
    closed.set()
    assert (await call).request_id == "req_1"


FORKING = """
import asyncio, os, sys
from dsh_judgment import AsyncClient, Client

def ask(number):
    if {mode!r} == "sync":
        return judge.ask(str(number), {questions})
    return loop.run_until_complete(judge.ask(str(number), {questions}))

judge = (Client if {mode!r} == "sync" else AsyncClient)({settings})
parents_loop = loop = asyncio.new_event_loop()
ask(0)
child = os.fork()
if not child:
    loop = asyncio.new_event_loop()
for step in range(30):
    number = step / 100 + (0.5 if child else 0)
    assert ask(number).answers["n"].probability == number
if not child:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
ask(1)
"""


@own_transports
def test_a_forked_child_gets_its_own_connection(serve, tls, mode, transport, monkeypatch):
    ports = set()
    server = serve(lambda e: (ports.add(e.client_address), echo(e)), tls=tls("127.0.0.1"))
    monkeypatch.setenv("SSL_CERT_FILE", tls.authority)
    program = FORKING.format(
        mode=mode, questions=ECHO, settings=settings(server.url, transport=transport)
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert (len(server.requests), len(ports)) == (62, 2)


@own_transports
def test_ctrl_c_ends_a_waiting_call(serve, transport, ledger_rows):
    server = serve(lambda e: (os.kill(process.pid, signal.SIGINT), e.pause(60)))
    config = settings(server.url, transport=transport, timeoutMs=60_000)
    program = (
        "import signal, dsh_judgment; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"dsh_judgment.Client({config}).ask('0', {ECHO})"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert process.communicate(timeout=30)[1].endswith(b"KeyboardInterrupt\n")
    assert ledger_rows()[-1]["outcome"] == "cancelled"
