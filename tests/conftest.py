import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.loopback import LoopbackServer
from tests.windows import reason_to_skip

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_MARKERS = ("model", "browser")
SECRET_OR_ROUTING = ("_API_", "_BASE_URL", "_DEFAULT_MODEL", "_PROXY", "REVIEWER_", "JUDGMENT_")


def pytest_collection_modifyitems(items):
    # The slowest files start first, so that no worker is left running one alone at the end.
    slow = {item.path for item in items if any(map(item.get_closest_marker, SLOW_MARKERS))}
    items.sort(key=lambda item: item.path not in slow)
    # The libraries that are imported by now would make every full garbage collection slow.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if reason := reason_to_skip(item):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """pytest's own `mktemp` lists every earlier folder each time, which adds up over the suite."""
    parent = tmp_path_factory.mktemp("folders")
    return lambda prefix: Path(tempfile.mkdtemp(prefix=prefix, dir=parent))


@pytest.fixture(autouse=True)
def home(new_folder, monkeypatch):
    """An empty DSH_HOME and working folder, and no key or proxy from the developer's shell."""
    folder = new_folder("home")
    monkeypatch.setenv("DSH_HOME", str(folder))
    monkeypatch.chdir(new_folder("cwd"))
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
