import httpx
import pytest

from dsh_judgment._tools.console.app import console_app
from dsh_support.loopback import Server, Token
from tests.judgment.tools.consoles import Console


@pytest.fixture(scope="module")
def served():
    """One server for the module, since each takes a fifth of a second to stop."""
    current = {}

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await current["app"](scope, receive, send)

    with Server(app) as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        yield current, http


@pytest.fixture
def console(served, home):
    current, http = served
    token = Token()
    current["app"] = console_app(home / "judgment.toml", home, token)
    http.headers["authorization"] = f"Bearer {token.value}"
    return Console(home, http)
