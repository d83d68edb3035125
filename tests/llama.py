"""Real llama.cpp servers on loopback, for tests marked `llama`. Import the fixtures that you use.

The model is tiny: it tests protocols, and its answers are no better than chance.
"""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.manual import ROOT


@pytest.fixture(scope="session")
def llama_chat_url(tmp_path_factory):
    """The base URL of a chat server, ending in /v1. It accepts any model name."""
    with _running("chat", tmp_path_factory) as origin:
        yield f"{origin}/v1"


@pytest.fixture(scope="session")
def llama_system_one_url(tmp_path_factory):
    """The whole endpoint of a decision server."""
    with _running("decision", tmp_path_factory) as origin:
        yield f"{origin}/v1/systemone"


@contextmanager
def _running(role, tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "server.log"
    command = [sys.executable, "-m", "tests.llama_server", role]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, cwd=ROOT, stderr=errors, **pipes) as server,
    ):
        try:
            origin = next((line for line in server.stdout if line.startswith("http://")), None)
            if origin is None:
                pytest.fail(f"llama.cpp did not start:\n{log.read_text(errors='replace')[-4000:]}")
            yield origin.strip()
        finally:
            server.kill()
