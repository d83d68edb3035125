import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.loopback import LoopbackServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SECRET_OR_ROUTING = ("_API_", "_BASE_URL", "_DEFAULT_MODEL", "_PROXY", "REVIEWER_", "JUDGMENT_")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty DSH_HOME and working folder, and no key or proxy from the developer's shell."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("DSH_HOME", str(folder))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    for name in list(os.environ):
        if name.startswith("DSH_POLICY_") or any(
            part in name.upper() for part in SECRET_OR_ROUTING
        ):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("DSH_TEST_DATA")):
        pytest.skip("DSH_TEST_DATA does not name the third-party test data")
    return Path(folder)


@pytest.fixture
def serve():
    """Starts loopback servers from handler functions, and stops them after the test."""
    servers = []

    def start(handler, **options):
        servers.append(LoopbackServer(handler, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
