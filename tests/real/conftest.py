import os

import pytest

from tests.browser import chromium, visit  # noqa: F401
from tests.real.dsh import Dsh
from tests.real.model import HostModel

KEPT = {"CI", "DSH_HOME", "DSH_TEST_DATA", "HOME", "PATH", "PYTEST_CURRENT_TEST", "TMPDIR"}


@pytest.fixture
def host_model(serve, monkeypatch):
    """The scripted model. Set `answers` and `scores` before the first prompt."""
    # Two of the SDKs hand their program this process's whole environment.
    for name in os.environ.keys() - KEPT:
        monkeypatch.delenv(name)
    model = HostModel(["Hello."], [90])
    model.url = f"{serve(model).url}/v1"
    return model


@pytest.fixture
def dsh(host_model, home, tmp_path_factory):
    """Makes a harness of the build "npm" or "python", on the test's DSH_HOME."""
    return lambda build: Dsh(build, home, tmp_path_factory.mktemp(build), host_model.url)
