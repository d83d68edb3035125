import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from dsh_judgment.testing import FakeServer
from tests.judgment.redis_server import redis_server_fixture  # noqa: F401
from tests.judgment.samples import KEY
from tests.manual import ROOT, blocks, run_examples

PAGE = "docs/guides/several-machines.md"


def write_settings(server):
    """Those of the manual, with a smaller quota and a server on loopback."""
    text = blocks(PAGE, "toml")[0].replace("callsPerHour = 5000", "callsPerHour = 130")
    here = f'baseUrl = "{server.url()}"\nmodel = "fake"'
    Path("judgment.toml").write_text(text.replace("\nquota =", f"\n{here}\nquota ="))


def test_the_example_spreads_a_batch_under_one_quota(redis_server, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    tickets = [str(number) for number in range(200)]
    tickets[0] = "0\f"
    Path("tickets.txt").write_text("\n\n".join(tickets))
    with FakeServer(lambda ask: {"urgent": int(ask.state) / 200}, api_key=KEY) as server:
        write_settings(server)
        command = [sys.executable, ROOT / "examples/dask_batch.py", "judgment.toml", "tickets.txt"]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["ticket"] for row in rows] == tickets
    assert Counter(row.get("error") for row in rows) == {None: 130, "quota-exceeded": 70}
    assert all(row["urgent"] == int(row["ticket"]) / 200 for row in rows if "urgent" in row)
    assert len(server.asks) == 130


def test_the_manual(redis_server, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    with FakeServer(api_key=KEY) as server:
        write_settings(server)
        run_examples(PAGE)
    assert len(server.asks) == 1
