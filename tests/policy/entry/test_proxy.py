import gzip
import http.client
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from click.testing import CliRunner

from dsh_policy import read_decisions
from dsh_policy._cli import main
from dsh_policy._entry.proxy import proxy_app
from dsh_support.loopback import Server
from tests.policy.dialects import ANSWER, BODIES, PATHS, REFUSAL, stream
from tests.policy.rig import SSE, Model, Reply, document, quick


@pytest.fixture
def proxy():
    with ExitStack() as stack:

        def start(upstream):
            app = proxy_app(upstream, allow_insecure_http=False, settings=quick())
            return stack.enter_context(httpx.Client(base_url=stack.enter_context(Server(app)).url))

        yield start


def chat_through(client):
    return client.stream("POST", PATHS["chat"], json=BODIES["chat"])


def test_the_command_forwards_credentials_and_stores_none(serve, home):
    upstream = serve(Model(stream("chat", REFUSAL), stream("chat", ANSWER)))
    command = [sys.executable, "-c", "from dsh_policy._cli import main; main()", "proxy"]
    command += ["--upstream", f"{upstream.url}/base/", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            url = process.stdout.readline().split()[1] + PATHS["chat"] + "?key=s3cret&a=%2F"
            headers = {"authorization": "Bearer s3cret"}
            response = httpx.post(url, json=BODIES["chat"], headers=headers, timeout=60)
        finally:
            process.terminate()
        output = process.stdout.read()
    assert response.content == b"".join(stream("chat", ANSWER))
    assert response.headers["x-dsh-policy-attempts"] == "2"
    path, headers, _ = upstream.requests[1]
    assert path == "/base/v1/chat/completions?key=s3cret&a=%2F"
    assert headers["authorization"] == "Bearer s3cret"
    assert headers["host"] == upstream.url.removeprefix("http://")
    assert "answer after 2 attempts" in output
    assert "s3cret" not in output + "".join(f.read_text() for f in home.rglob("*.*"))


def test_other_requests_and_compressed_bytes_pass_as_they_are(serve, proxy):
    packed = gzip.compress(b"".join(stream("chat", ANSWER)))
    upstream = serve(
        Model(
            Reply([b"moved"], 307, {"location": "/elsewhere", "set-cookie": "a=b"}),
            Reply([packed], headers={**SSE, "content-encoding": "gzip"}),
        )
    )
    client = proxy(upstream.url)
    moved = client.get("/v1/models", headers={"connection": "x-hop", "x-hop": "1"})
    assert (moved.status_code, moved.text, moved.headers["location"]) == (
        307,
        "moved",
        "/elsewhere",
    )
    client.cookies.clear()
    with chat_through(client) as response:
        assert b"".join(response.iter_raw()) == packed
    assert not any("cookie" in sent or "x-hop" in sent for _, sent, _ in upstream.requests)


@pytest.mark.parametrize("text", [REFUSAL, ANSWER], ids=["while-held", "after-the-release"])
def test_a_caller_that_hangs_up_closes_the_upstream(serve, proxy, text):
    model = Model([*stream("chat", text)[:-3], 60.0])
    upstream = serve(model)
    caller = http.client.HTTPConnection("127.0.0.1", proxy(upstream.url).base_url.port)
    caller.request("POST", PATHS["chat"], json.dumps(BODIES["chat"]))
    assert model.paused.wait(20)
    caller.close()
    assert model.hung_up.wait(20)
    assert len(upstream.requests) == 1


def test_a_broken_upstream_does_not_look_complete(serve, proxy):
    client = proxy(serve(Model([*stream("chat", ANSWER)[:5], ConnectionError()])).url)
    with pytest.raises(httpx.RemoteProtocolError), chat_through(client) as response:
        response.read()


def test_an_unreachable_upstream_is_a_502(proxy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = proxy(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        response = client.post(PATHS["chat"], json=BODIES["chat"])
    assert (response.status_code, "ConnectError" in response.text) == (502, True)


def test_what_the_proxy_refuses(serve, proxy):
    upstream = serve(Model(document({})))
    client = proxy(f"{upstream.url}/base")
    assert client.get("/", headers={"host": "site.test"}).status_code == 403
    assert client.post("/", headers={"origin": "https://site.test"}).status_code == 403
    assert client.get("/%2e%2e/outside").status_code == 400
    caller = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
    caller.request("POST", "/", headers={"content-length": str(2**30)})
    assert caller.getresponse().status == 413
    caller.close()
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("upstream", "complaint"),
    [
        ("model.test", "must be a whole URL"),
        ("https://model.test:0", "from 1 to 65535"),
        ("https://model.test:65536", "from 1 to 65535"),
        ("https://model .test", "no space"),
        ("https://model.test/v1\n", "stray character"),
        ("https://999.1.1.1", "must be a whole URL"),
        ("https://model.test?key=s3cret", "no query"),
        ("http://model.test", "--allow-insecure-http"),
        ("https://user:s3cret@model.test", "user or password"),
    ],
)
def test_a_bad_upstream_is_one_line(upstream, complaint):
    result = CliRunner().invoke(main, ["proxy", "--upstream", upstream])
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert complaint in result.output
    assert "s3cret" not in result.output


def test_a_header_gives_the_attribution_and_goes_no_further(serve, proxy):
    upstream = serve(Model(stream("chat", ANSWER)))
    client = proxy(upstream.url)
    for tags, status in (("customer=acme", 200), ("acme", 400)):
        headers = {"x-dsh-attribution": tags}
        response = client.post(PATHS["chat"], json=BODIES["chat"], headers=headers)
        assert response.status_code == status
    ((_, sent, _),) = upstream.requests
    assert "x-dsh-attribution" not in sent
    assert [entry.attribution for entry in read_decisions()] == [{"customer": "acme"}]
