import os
import re
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from dsh_judgment import Client
from dsh_judgment._serving.app import Service
from dsh_support.loopback import Server, Token, local_only

TOKEN = "serve-token-7Hq2"
BEARER = {"authorization": f"Bearer {TOKEN}"}
NOUL = {"type": "noul", "instructions": "Is it urgent?"}
BODY = {"model": "any", "state": "The lift is stuck.", "questions": {"urgent": NOUL}}


class Served:
    def __init__(self, url, stack):
        self.url = url
        self.http = stack.enter_context(httpx.Client(base_url=url, headers=BEARER, timeout=60))
        self.judge = stack.enter_context(Client.preset("served", base_url=f"{url}/v1/systemone"))

    def post(self, body=BODY, **options):
        return self.http.post("/v1/systemone", json=body, **options)

    def decide(self, given, *questions):
        body = {"model": "any", "input": given, "questions": questions}
        return self.http.post("/v1/decisions", json=body)


@pytest.fixture
def served(monkeypatch):
    """Serves a judge from a thread, as the command does."""
    monkeypatch.setenv("DSH_JUDGMENT_SERVE_TOKEN", TOKEN)
    with ExitStack() as stack:

        def start(judge, max_in_flight=64):
            app = Service(judge, {}, Token(TOKEN), ["fake"], max_in_flight)
            return Served(stack.enter_context(Server(local_only(app))).url, stack)

        yield start


@pytest.fixture
def command():
    """Starts the command itself, and gives its process, its URL and its line about the token."""
    with ExitStack() as stack:

        def start(*arguments, **variables):
            line = [sys.executable, "-m", "dsh_judgment", "serve", "--port=0", *arguments]
            process = subprocess.Popen(
                line, stdout=subprocess.PIPE, text=True, env=os.environ | variables
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            return process, url, process.stdout.readline().split(": ")[1].strip()

        yield start
