import httpx
import httpx2
import pytest

from tests.policy.rig import Rig


@pytest.fixture(params=["sync", "async"])
def rig(request):
    return Rig(httpx2, request.param == "async")


@pytest.fixture(params=["httpx-sync", "httpx-async", "httpx2-sync", "httpx2-async"])
def any_rig(request):
    name, _, kind = request.param.partition("-")
    return Rig({"httpx": httpx, "httpx2": httpx2}[name], kind == "async")


@pytest.fixture(params=["chat", "responses", "messages", "gemini", "interactions"])
def dialect(request):
    return request.param


@pytest.fixture
def folder(home):
    (home / "policy").mkdir()
    return home / "policy"
