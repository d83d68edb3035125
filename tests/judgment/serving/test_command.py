"""`dsh-judgment serve` as a process."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from dsh_judgment._cli import main
from dsh_judgment._config.presets import PRESETS
from dsh_judgment.testing import FakeServer
from tests.manual import blocks, run_examples

from .conftest import BEARER, BODY, TOKEN


def is_listening(url):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", httpx.URL(url).port)) == 0


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM that a process can handle")
def test_sigterm_lets_the_requests_in_flight_finish(command, ledger_rows):
    arrived, release = threading.Event(), threading.Event()

    def wait(ask):
        arrived.set()
        release.wait(60)
        return {"urgent": 0.9}

    with FakeServer(wait) as upstream, ThreadPoolExecutor() as pool:
        process, url, shown = command(
            DSH_JUDGMENT_PRESET="llama-cpp",
            DSH_JUDGMENT_BASE_URL=upstream.url(),
            DSH_JUDGMENT_SERVE_TOKEN=TOKEN,
        )
        asked = pool.submit(
            httpx.post, f"{url}/v1/systemone", json=BODY, headers=BEARER, timeout=60
        )
        assert arrived.wait(60)
        process.terminate()
        while is_listening(url):
            time.sleep(0.05)
        time.sleep(2.5)  # Longer than the other servers' grace.
        release.set()
        assert asked.result().json()["answers"]["urgent"]["noul"] == 0.9
    assert (process.wait(60), ledger_rows()[-1]["outcome"]) == (0, "ok")
    assert TOKEN not in shown


def test_a_token_is_made_for_any_judge_and_a_purpose_is_kept(command):
    Path("mine.py").write_text(
        "from dsh_judgment.testing import FakeJudge\n"
        "judge = FakeJudge(lambda ask: {'urgent': ask.purpose == 'triage'}, purposes=['triage'])"
    )
    _, url, token = command("--judge", "mine:judge", "--purpose", "triage")
    with httpx.Client(base_url=url, headers={"authorization": f"Bearer {token}"}) as http:
        assert http.post("/v1/systemone", json=BODY).json()["answers"]["urgent"]["noul"] == 1
        assert http.get("/v1/models").json()["models"][0]["name"] == "fake"
        assert http.get("/v1/models", headers={"host": "elsewhere.test"}).status_code == 403


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        ([], None, "pick a preset"),
        (["--preset=typesafe"], None, "TYPESAFE_API_KEY"),
        (["--preset=llama-cpp"], " ", "DSH_JUDGMENT_SERVE_TOKEN is empty"),
        (["--preset=llama-cpp", "--purpose=triage"], None, "unknown-purpose"),
        (["--preset=llama-cpp", "--port=70000"], None, "is not a port"),
        (["--host="], None, "--host is empty"),
        (["--preset=fitted", "--model=nowhere"], None, "nowhere"),
        (["--preset=served"], TOKEN, "is this server itself"),
        (["--preset=local", "--judge=a:b"], None, "not both"),
        (["--judge=judge"], None, "MODULE:NAME"),
        (["--judge=nowhere:judge"], None, "No module named 'nowhere'"),
        (["--judge=dsh_judgment:Client"], None, "not a judge"),
    ],
)
def test_what_would_fail_every_request_stops_the_command(arguments, token, words):
    ran = CliRunner().invoke(main, ["serve", *arguments], env={"DSH_JUDGMENT_SERVE_TOKEN": token})
    assert (ran.exit_code != 0, words in ran.stderr) == (True, True), ran.stderr


def test_the_served_connection_needs_its_key_even_if_another_has_one(home):
    config = '[connections.free]\npreset = "llama-cpp"\n[connections.paid]\npreset = "typesafe"'
    (home / "judgment.toml").write_text(config)
    ran = CliRunner().invoke(main, ["serve", "--connection=paid", "--port=70000"])
    assert "has no key; set TYPESAFE_API_KEY" in ran.stderr


def test_the_guide(command, monkeypatch):
    monkeypatch.setenv("DSH_JUDGMENT_SERVE_TOKEN", TOKEN)
    _, module = blocks("docs/guides/serve.md")
    with FakeServer({"urgent": 0.9}) as upstream:
        config = f'[connections.main]\npreset = "llama-cpp"\nbaseUrl = "{upstream.url()}"'
        Path(os.environ["DSH_HOME"], "judgment.toml").write_text(config)
        Path("judges.py").write_text(module)
        _, url, _ = command("--judge", "judges:cached")
        moved = replace(PRESETS["served"], base_url=f"{url}/v1/systemone")
        monkeypatch.setitem(PRESETS, "served", moved)
        names = run_examples("docs/guides/serve.md")
    assert names["result"].answers["urgent"].probability == 0.9
