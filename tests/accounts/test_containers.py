"""The container guide as it is printed: its variables, its logging and its worker."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.manual import ROOT, blocks, run_examples

from .reports import COMMANDS, groups
from .vendor import PRICES, Vendor, prompt

GUIDE = "docs/guides/containers.md"
CUSTOMERS = ("acme", "birch", "cedar")
SWITCHES = ("DSH_JUDGMENT_LEDGER", "DSH_REVIEWER_HISTORY", "DSH_POLICY_LOG")
WORKERS = """
import multiprocessing, os, sys
from tests.manual import run_examples

guide, *orders = sys.argv[1:]
assert os.access(".", os.W_OK) == ("DSH_HOME" in os.environ)
answer = run_examples(guide)["answer"]
fork = multiprocessing.get_context("fork")
workers = [fork.Process(target=answer, args=order.split(" ", 1)) for order in orders]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
sys.exit(any(worker.exitcode for worker in workers))
"""


@pytest.fixture
def deployment(serve):
    """The guide's variables, with its two for a gateway."""
    vendor = Vendor(aliases={"jev-1.13.0": "judge", "my-scorer": "scorer", "my-model": "agent"})
    url = serve(vendor).url
    (file,) = blocks(GUIDE, "ini")
    prices = json.dumps({"my-scorer": PRICES["scorer"], "my-*": PRICES["agent"]})
    return vendor, {
        **dict(line.split("=") for line in file.splitlines() if "=" in line),
        "DSH_JUDGMENT_BASE_URL": f"{url}/v1/systemone",
        "DSH_REVIEWER_BASE_URL": f"{url}/v1",
        "OPENAI_BASE_URL": f"{url}/v1",
        "TYPESAFE_API_KEY": "sk-test-4f9aQ7x",
        "OPENAI_API_KEY": "sk-test-7x4f9aQ",
        "DSH_JUDGMENT_PRICE": json.dumps(PRICES["judge"]),
        "DSH_REVIEWER_PRICES": prices,
        "DSH_POLICY_PRICES": prices,
    }


def run_workers(variables, folder):
    """One for each customer, whose first draft would pass at the default threshold."""
    command = [sys.executable, "-B", "-c", WORKERS, GUIDE]
    command += [f"{name} {prompt(name, 1, [82, 90], 1)}" for name in CUSTOMERS]
    if os.geteuid() == 0:
        # Root ignores permission bits unless it gives up that capability.
        if not (setpriv := shutil.which("setpriv")):
            pytest.skip("root needs setpriv to be unable to write")
        command = [setpriv, "--inh-caps=-dac_override", "--bounding-set=-dac_override", *command]
    places = {"HOME": str(folder), "TMPDIR": str(folder), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        command, env=variables | places, cwd=folder, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("switched_off", [True, False])
def test_read_only_workers_lose_no_event(deployment, tmp_path, switched_off):
    vendor, variables = deployment
    kept = {name: text for name, text in variables.items() if switched_off or name not in SWITCHES}
    tmp_path.chmod(0o555)
    lines = run_workers(kept, tmp_path)

    assert list(tmp_path.iterdir()) == []
    complaints = [line for line in lines if "Permission denied" in line["message"]]
    assert len(complaints) == (0 if switched_off else 4 * len(CUSTOMERS))
    for customer in CUSTOMERS:
        theirs = [line for line in lines if line.get("attribution.customer") == customer]
        for work, prefix in {
            "ask": "",
            "review": "usage.",
            "rewrite": "rewrite.",
            "waste": "wasted.",
        }.items():
            fields = [prefix + name for name in ("input_tokens", "output_tokens", "cost_usd")]
            bills = [[line[name] for name in fields] for line in theirs if fields[0] in line]
            logged = [len(bills), *map(sum, zip(*bills, strict=True))]
            assert logged == pytest.approx(vendor.billed(customer, work))
            assert bills
    for content in ("Order", "parcel", "can't help", "units", "sk-test"):
        assert content not in json.dumps(lines)


def test_workers_that_share_a_volume_share_the_reports(deployment, home):
    kept = {name: text for name, text in deployment[1].items() if name not in SWITCHES}
    run_workers(kept | {"DSH_HOME": str(home)}, home)
    for product, key, count in (
        ("judgment", "calls", 1),
        ("reviewer", "revised", 1),
        ("policy", "retries", 2),
    ):
        found = groups(product, "attribution.customer")
        assert {name: group[key] for name, group in found.items()} == dict.fromkeys(
            CUSTOMERS, count
        )


def test_the_worker_delivers_the_better_draft(deployment, monkeypatch, caplog):
    for name, text in deployment[1].items():
        monkeypatch.setenv(name, text)
    for product in COMMANDS:  # Both are put back afterwards.
        caplog.set_level(logging.DEBUG, f"dsh_{product}")
        monkeypatch.setattr(logging.getLogger(f"dsh_{product}"), "handlers", [])
    names = run_examples(GUIDE)
    with names["judge"], names["reviewer"], names["model"]:
        assert names["answer"]("acme", prompt("acme", 1, [82, 90])).startswith("Draft 1")


def test_the_accounts_guide(capsys):
    run_examples("docs/guides/accounts.md")
    assert "acme     0.002\nbirch    0.001" in capsys.readouterr().out
    for line in blocks("docs/guides/accounts.md", "sh")[0].splitlines():
        program, *arguments = shlex.split(line)
        main, _ = COMMANDS[program.removeprefix("dsh-")]
        assert CliRunner().invoke(main, arguments).exit_code == 0
