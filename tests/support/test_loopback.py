import threading

import httpx
import pytest

from dsh_support.loopback import PortError, Server, Token, json_writes, local_only

JSON = {"content-type": "application/json"}


class Echo:
    """Answers with the body that it got, and tries to grant CORS."""

    def __init__(self):
        self.bodies = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message.get("more_body")
        self.bodies.append(body)
        headers = [(b"access-control-allow-origin", b"*"), (b"x-kept", b"1")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


@pytest.fixture(scope="module")
def running():
    echo = Echo()
    with (
        Server(local_only(json_writes(echo, max_bytes=100))) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield client, echo


@pytest.fixture
def client(running):
    return running[0]


@pytest.fixture
def seen(running):
    running[1].bodies.clear()
    return running[1].bodies


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"host": "localhost:9999"},
        {"host": "[::1]:80"},
        {"host": "LOCALHOST:1", "origin": "http://localhost:1", "sec-fetch-site": "same-origin"},
    ],
)
def test_local_requests_pass_without_a_cors_grant(client, headers):
    response = client.post("/", content=b"{}", headers=JSON | headers)
    assert (response.status_code, response.content) == (200, b"{}")
    assert response.headers["x-kept"] == "1"
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "127.0.0.1.other.example"},
        {"host": "other.example@127.0.0.1"},
        {"host": "localhost/other.example"},
        {"host": "[::1"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
def test_foreign_requests_never_reach_the_app(client, seen, method, headers):
    assert client.request(method, "/", headers=JSON | headers).status_code == 403
    assert seen == []


def test_a_link_from_another_site_opens_the_page(client):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert client.get("/", headers=headers).status_code == 200


@pytest.mark.parametrize("media_type", ["text/plain", "application/x-www-form-urlencoded", ""])
def test_writes_must_be_json(client, seen, media_type):
    response = client.post("/", content=b"{}", headers={"content-type": media_type})
    assert response.status_code == 415
    assert "application/json" in response.json()["error"]
    assert seen == []


def test_a_bare_delete_and_a_charset_are_fine(client):
    assert client.delete("/").status_code == 200
    headers = {"content-type": "Application/JSON; charset=utf-8"}
    assert client.post("/", content=b"1" * 100, headers=headers).content == b"1" * 100


@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_are_bounded(client, seen, chunked):
    content = iter([b"1" * 60] * 2) if chunked else b"1" * 101
    assert client.post("/", content=content, headers=JSON).status_code == 413
    assert seen == []


def test_a_proxy_takes_any_body_and_a_token_guards_it():
    token = Token()
    with Server(local_only(token.required(Echo()))) as server:
        for wrong in ("", "Bearer", f"Bearer {Token().value}", f"Basic {token.value}"):
            assert httpx.put(server.url, headers={"authorization": wrong}).status_code == 401
        headers = {"authorization": f"Bearer {token.value}"}
        assert httpx.put(server.url, content=b"raw", headers=headers).content == b"raw"
    assert token.value not in repr(token)
    assert token.link(server.url) == f"{server.url}/#token={token.value}"


def test_a_busy_port_is_named_and_a_closed_one_is_free_again():
    with Server(Echo()) as server, pytest.raises(PortError, match=f"{server.port}.*already in use"):
        Server(Echo(), server.port)
    before = threading.active_count()
    with Server(Echo(), server.port) as again:
        assert httpx.get(again.url).status_code == 200
    assert threading.active_count() <= before
    with pytest.raises(PortError, match="not a port"):
        Server(Echo(), 70000)
